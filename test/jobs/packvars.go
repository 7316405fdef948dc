//go:build linux

package jobs

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsimple"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// packDeclarations has all that Pack allows in variables.hcl: it has no validation blocks and no functions.
type packDeclarations struct {
	Variables []struct {
		Name        string         `hcl:"name,label"`
		Description string         `hcl:"description"`
		Type        hcl.Expression `hcl:"type"`
		Default     cty.Value      `hcl:"default"`
	} `hcl:"variable,block"`
}

// readPackVariables follows internal/pkg/variable of Nomad Pack 0.4.2, which does not convert a file's values
// to the declared types.
func readPackVariables(declarationFile, variableFile string) (map[string]any, error) {
	var declared packDeclarations
	if err := hclsimple.DecodeFile(declarationFile, nil, &declared); err != nil {
		return nil, err
	}
	variables := map[string]any{}
	for _, v := range declared.Variables {
		kind, diagnostics := typeexpr.TypeConstraint(v.Type)
		if diagnostics.HasErrors() {
			return nil, diagnostics
		}
		value, err := convert.Convert(v.Default, kind)
		if err != nil {
			return nil, fmt.Errorf("default of %s: %w", v.Name, err)
		}
		variables[v.Name] = templateValue(value)
	}
	given, err := readPackVariableFile(variableFile)
	if err != nil {
		return nil, err
	}
	for name, value := range given.AsValueMap() {
		if _, ok := variables[name]; !ok {
			return nil, fmt.Errorf("there is no variable named %q", name)
		}
		variables[name] = templateValue(value)
	}
	return variables, nil
}

// readPackVariableFile reads the file as the inside of an object, as Pack does.
func readPackVariableFile(path string) (cty.Value, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return cty.NilVal, err
	}
	wrapper := "v = {\n%s\n}"
	if filepath.Ext(path) == ".json" {
		wrapper = `{"v": %s}`
	}
	var file struct {
		V cty.Value `hcl:"v"`
	}
	err = hclsimple.Decode(path, fmt.Appendf(nil, wrapper, text), nil, &file)
	return file.V, err
}

// templateValue gives the Go types that templates see.
func templateValue(value cty.Value) any {
	switch kind := value.Type(); {
	case value.IsNull():
		return nil
	case kind == cty.String:
		return value.AsString()
	case kind == cty.Bool:
		return value.True()
	case kind == cty.Number:
		number, _ := value.AsBigFloat().Float64()
		if value.AsBigFloat().IsInt() {
			return int(number)
		}
		return number
	case kind.IsMapType(), kind.IsObjectType():
		items := map[string]any{}
		for key, item := range value.AsValueMap() {
			items[key] = templateValue(item)
		}
		return items
	}
	items := []any{}
	for _, item := range value.AsValueSlice() {
		items = append(items, templateValue(item))
	}
	return items
}
