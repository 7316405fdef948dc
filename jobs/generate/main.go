// Command generate writes the job files, the pack and the Levant template from one set of sources,
// because Nomad's HCL and Levant cannot include a file. Run it with `go generate ./jobs/...`.
package main

//go:generate go run . ../..

import (
	"embed"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"text/template"
)

//go:embed templates
var sources embed.FS

// input is what a source sees.
type input struct {
	Mode      string
	Variables []variable
	Backends  []backend
}

// Of the manual, only what follows the marker is generated.
const (
	manual = "docs/install.md"
	marker = "<!-- The rest is written by `go generate ./jobs/...`. -->\n"
)

var outputs = []struct {
	path, source, mode string
}{
	{"jobs/monolith.nomad.hcl", "plain.tmpl", "monolith"},
	{"jobs/controller.nomad.hcl", "plain.tmpl", "controller"},
	{"jobs/node.nomad.hcl", "plain.tmpl", "node"},
	{"jobs/levant/pannier.nomad.tpl", "levant.tmpl", ""},
	{"packs/pannier/variables.hcl", "pack-variables.tmpl", ""},
	{"packs/pannier/templates/_settings.tpl", "settings.tmpl", ""},
	{"packs/pannier/templates/_job.tpl", "job.tmpl", ""},
	{manual, "table.tmpl", ""},
}

// generate returns each file's content by its path from the repository's root.
func generate(root string) (map[string]string, error) {
	set := template.New("").Delims("<%", "%>")
	// include gives a part with its later lines moved to the right.
	include := func(name string, spaces int) (string, error) {
		var part strings.Builder
		err := set.ExecuteTemplate(&part, name, nil)
		return strings.ReplaceAll(part.String(), "\n ", "\n "+strings.Repeat(" ", spaces)), err
	}
	if _, err := set.Funcs(template.FuncMap{"hcl": hclString, "quote": strconv.Quote, "include": include}).ParseFS(sources, "templates/*"); err != nil {
		return nil, err
	}
	files := map[string]string{}
	for _, out := range outputs {
		var content strings.Builder
		if err := set.ExecuteTemplate(&content, out.source, input{out.mode, variables, backends}); err != nil {
			return nil, fmt.Errorf("%s: %w", out.path, err)
		}
		files[out.path] = content.String()
	}
	page, err := os.ReadFile(filepath.Join(root, manual))
	prose, _, _ := strings.Cut(string(page), marker)
	files[manual] = prose + marker + files[manual]
	return files, err
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: generate <the repository's root>")
	}
	files, err := generate(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	for path, content := range files {
		if err := os.WriteFile(filepath.Join(os.Args[1], path), []byte(content), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}
