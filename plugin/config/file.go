package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// MaxFile is the largest config or secrets file, in bytes.
const MaxFile = 1 << 20

// document is what one file holds.
type document struct {
	top    Values
	stores map[string]Values
	// sections are those of a dialect.
	sections map[string]*yaml.Node
}

var (
	storesKey   = &Key{Name: "stores", Places: AtTop | InSecrets}
	storeName   = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,39}$`)
	lineInError = regexp.MustCompile(`line \d+`)
)

// StoreName checks a store's name, which has no letter case.
func StoreName(text string) (string, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if !storeName.MatchString(text) {
		return "", errors.New("is not a store's name; use up to 40 letters, digits, dots, dashes and underscores")
	}
	return text, nil
}

// parse reads a config file (place is InStore) or a secrets file (InSecrets). It works on YAML's nodes, so that a
// value stays the text that was typed: 0750 is not a number, and a password of "no" is not false.
func parse(data []byte, keys, sections Keys, place Place) (document, error) {
	doc := document{top: Values{}, stores: map[string]Values{}, sections: map[string]*yaml.Node{}}
	root, err := decode(data, place)
	if err != nil || root == nil {
		return doc, err
	}
	top, topPlace := slices.Concat(Keys{storesKey}, TopKeys, sections), AtTop
	if place == InSecrets {
		top, topPlace = Keys{storesKey}, InSecrets
	}
	return doc, EachPair(root, func(name string, value *yaml.Node) error {
		switch {
		case top.find(name) == storesKey:
			return EachPair(value, func(name string, store *yaml.Node) error { return doc.addStore(keys, place, name, store) })
		case place != InSecrets && sections.find(name) != nil:
			if name = sections.find(name).Name; doc.sections[name] != nil {
				return fmt.Errorf("key %q is given twice; keep one", name)
			}
			doc.sections[name] = value
			return nil
		case top.find(name) == nil && keys.find(name) != nil:
			return fmt.Errorf("key %q belongs to a store; put it under `stores:` and the store's name, such as `default:`", keys.find(name).Name)
		}
		return setNode(top, doc.top, topPlace, name, value)
	})
}

func decode(data []byte, place Place) (*yaml.Node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var node yaml.Node
		err := decoder.Decode(&node)
		switch {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			cause := fmt.Sprintf("%.200s", strings.TrimPrefix(err.Error(), "yaml: "))
			if place == InSecrets {
				cause = cmp.Or(lineInError.FindString(cause), "line 1, or an alias") // the rest may quote a password
			}
			return nil, fmt.Errorf("not valid YAML (%s); indent with spaces, remove tabs, no-break spaces and code fences, and quote values that hold punctuation", cause)
		case isEmpty(node.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("line %d: a second YAML document begins; remove the `---`", node.Line)
		case roomAfter(&node, MaxExpanded) < 0:
			return nil, fmt.Errorf("from line %d on, with its aliases written out, it is larger than the limit of 4 MiB; remove aliases, or any that names a part of itself", node.Line)
		default:
			root = node.Content[0]
		}
	}
}

// MaxExpanded bounds a document whose aliases are written out. A few bytes of them can stand for gigabytes.
const MaxExpanded = 4 * MaxFile

// roomAfter takes the size of node from room. It keeps its own stack, since an alias may lead into itself.
func roomAfter(node *yaml.Node, room int) int {
	for pending := []*yaml.Node{node}; len(pending) > 0 && room >= 0; {
		next := resolve(pending[len(pending)-1])
		pending = append(pending[:len(pending)-1], next.Content...)
		room -= len(next.Value) + 2*len(next.Content)
	}
	return room
}

func (doc document) addStore(keys Keys, place Place, name string, node *yaml.Node) error {
	clean, err := StoreName(name)
	switch {
	case err != nil && place == InSecrets:
		return fmt.Errorf("this %w", err)
	case err != nil:
		return fmt.Errorf("%.80q %w", name, err)
	case doc.stores[clean] != nil:
		return fmt.Errorf("store %q is given twice; keep one", clean)
	}
	values := Values{}
	doc.stores[clean] = values
	return EachPair(node, func(name string, value *yaml.Node) error { return setNode(keys, values, place, name, value) })
}

// lineError is an error that already says where it is.
type lineError struct{ error }

func atLine(node *yaml.Node, err error) error {
	if placed, ok := errors.AsType[lineError](err); ok {
		return placed
	}
	return lineError{fmt.Errorf("line %d: %w", node.Line, err)}
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isEmpty(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

func setNode(keys Keys, values Values, place Place, name string, node *yaml.Node) error {
	key := keys.find(name)
	if key == nil {
		return keys.unknown(place, name)
	}
	node = resolve(node)
	items := []*yaml.Node{node}
	if key.List && node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	var texts []string
	for _, item := range items {
		text, err := Scalar(place, key.Name, item)
		if err != nil {
			return err
		}
		if place == InSecrets || text != "" {
			texts = append(texts, text)
		}
	}
	return keys.set(values, place, name, strings.Join(texts, ","))
}

// cutShort reports whether YAML may have taken part of an unquoted secret for its own syntax.
func cutShort(node *yaml.Node) bool {
	quoted := node.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle|yaml.LiteralStyle|yaml.FoldedStyle) != 0
	return !quoted && (node.Value == "" || node.LineComment != "" || node.Anchor != "" || node.Style&yaml.TaggedStyle != 0)
}
