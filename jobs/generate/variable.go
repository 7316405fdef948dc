package main

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// kind is a variable's type, as HCL writes it.
type kind string

const (
	text        kind = "string"
	number      kind = "number"
	flag        kind = "bool"
	list        kind = "list(string)"
	dict        kind = "map(string)"
	constraints kind = "list(map(string))"
)

type variable struct {
	Name    string
	Kind    kind
	Default string // for a list, its one item
	Rule    rule   // for a list, the rule of each item
	Help    string
	// PerBackend puts the variable into the entries of `backends` in Pack and Levant.
	PerBackend bool
}

// hclString quotes text so that HCL interpolates nothing in it.
func hclString(s string) string {
	return strings.NewReplacer("${", "$${", "%{", "%%{").Replace(strconv.Quote(s))
}

// HCLDefault is the default as an HCL value.
func (v variable) HCLDefault() string {
	switch {
	case v.Kind == text:
		return hclString(v.Default)
	case v.Kind == number, v.Kind == flag:
		return v.Default
	case v.Kind == dict:
		return "{}"
	case v.Default == "":
		return "[]"
	}
	return "[" + hclString(v.Default) + "]"
}

// ManualDefault is the default as the manual shows it.
func (v variable) ManualDefault() string {
	switch {
	case v.Default == "":
		return ""
	case v.Kind == list:
		return "`" + v.HCLDefault() + "`"
	}
	return "`" + v.Default + "`"
}

// TemplateDefault is the default as a value in a template with sprig.
func (v variable) TemplateDefault() string {
	switch {
	case v.Kind == dict:
		return "(dict)"
	case v.Kind != list && v.Kind != constraints:
		return strconv.Quote(v.Default)
	case v.Default == "":
		return "(list)"
	}
	return "(list " + strconv.Quote(v.Default) + ")"
}

// Condition is the HCL that checks the variable, or nothing. Nomad's HCL can only match a pattern by replacing it.
func (v variable) Condition() string {
	matches := func(value string) string {
		condition := fmt.Sprintf(`regex_replace(%s, %s, "") == ""`, value, hclString(v.Anchored()))
		if !regexp.MustCompile(v.Anchored()).MatchString("") {
			condition = fmt.Sprintf(`%s != "" && %s`, value, condition)
		}
		return condition
	}
	self := "var." + v.Name
	switch {
	case v.Kind == constraints:
		return fmt.Sprintf(`!contains([for c in %s : lookup(c, "attribute", "") != "" && length(setunion(keys(c), ["attribute", "operator", "value"])) == 3], false)`, self)
	case v.Rule.Pattern == "":
		return ""
	case v.Kind == list:
		return fmt.Sprintf(`!contains([for item in %s : %s], false)`, self, matches("item"))
	}
	return matches(self)
}

// Anchored is the rule's pattern, made to match a whole value.
func (v variable) Anchored() string {
	switch {
	case v.Kind == flag:
		return "^(true|false)$"
	case v.Rule.Pattern == "":
		return ""
	}
	return "^(" + v.Rule.Pattern + ")$"
}

// Shape names the template that checks the variable in Pack and Levant.
func (v variable) Shape() string {
	return map[kind]string{text: "text", number: "scalar", flag: "scalar", list: "list", dict: "dict", constraints: "constraints"}[v.Kind]
}

// Complaint is what every form says about a wrong value.
func (v variable) Complaint() string {
	switch v.Kind {
	case constraints:
		return "Each item of constraints must have an attribute, may have an operator and a value, and nothing else."
	case flag:
		return fmt.Sprintf("The value of %s must be true or false.", v.Name)
	case list:
		return fmt.Sprintf("Each item of %s must be %s.", v.Name, v.Rule.Want)
	}
	return fmt.Sprintf("The value of %s must be %s.", v.Name, v.Rule.Want)
}
