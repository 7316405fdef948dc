package config

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// EachPair visits a map. Errors get the key's line.
func EachPair(node *yaml.Node, visit func(name string, value *yaml.Node) error) error {
	if node = resolve(node); isEmpty(node) {
		return nil
	}
	if node.Kind != yaml.MappingNode {
		return lineError{fmt.Errorf("line %d: expected `key: value` lines here; check the indentation and the space after each colon", node.Line)}
	}
	for i := 0; i < len(node.Content); i += 2 {
		if err := visit(node.Content[i].Value, node.Content[i+1]); err != nil {
			return atLine(node.Content[i], err)
		}
	}
	return nil
}

// EachField visits a map whose keys are all among names, in any letter case. It passes each as names spells it.
// With place InSecrets, no message quotes the file.
func EachField(node *yaml.Node, place Place, names []string, visit func(name string, value *yaml.Node) error) error {
	var keys Keys
	for _, name := range names {
		keys = append(keys, &Key{Name: name, Places: place})
	}
	seen := map[*Key]bool{}
	return EachPair(node, func(name string, value *yaml.Node) error {
		key := keys.find(name)
		switch {
		case key == nil:
			return keys.unknown(place, name)
		case seen[key]:
			return fmt.Errorf("key %q is given twice; keep one", key.Name)
		}
		seen[key] = true
		return visit(key.Name, value)
	})
}

// EachItem visits a list. Errors get the item's line.
func EachItem(node *yaml.Node, visit func(item *yaml.Node) error) error {
	if node = resolve(node); isEmpty(node) {
		return nil
	}
	if node.Kind != yaml.SequenceNode {
		return atLine(node, fmt.Errorf("expected a list here; start each item with %q", "- "))
	}
	for _, item := range node.Content {
		if err := visit(resolve(item)); err != nil {
			return atLine(item, err)
		}
	}
	return nil
}

// Scalar returns the value of the key name as it was typed. Unless it is a secret, it has no space around it.
func Scalar(place Place, name string, node *yaml.Node) (string, error) {
	switch node = resolve(node); {
	case node.Kind != yaml.ScalarNode:
		return "", fmt.Errorf("key %q takes one value, not a list or a map; put the value in quotes", name)
	case node.Value == "<no value>":
		return "", fmt.Errorf("key %q is `<no value>`, so the template found nothing for it; set it in Nomad Variables, Vault or Consul", name)
	case place == InSecrets && cutShort(node):
		return "", fmt.Errorf("key %q is empty, or YAML reads part of it as a comment, tag or anchor; put the value in quotes", name)
	case place == InSecrets:
		return node.Value, nil
	case isEmpty(node):
		return "", nil
	}
	return strings.TrimSpace(node.Value), nil
}
