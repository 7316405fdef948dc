package config

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agext/levenshtein"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// Place is a set of places where a key may stand.
type Place uint8

// The places where keys stand.
const (
	InStore      Place = 1 << iota // a store in the config file
	InParameters                   // a volume's parameters, for `nomad volume create`
	InContext                      // a volume's context, for `nomad volume register`
	InSecrets                      // a store in the secrets file, or a volume's secrets
	AtTop                          // the top level of the config file

	Anywhere = InStore | InParameters | InContext
)

func (p Place) String() string {
	var names []string
	for i, name := range []string{"a store's config", "parameters", "context", "secrets", "the config's top level"} {
		if p&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// Key declares a setting, once, for parsing and for the reference.
type Key struct {
	Name    string
	Aliases []string
	Pattern *regexp.Regexp // matches more aliases
	Places  Place
	Default string // for the reference, and what Values gives when the key is not set
	Help    string
	// Address marks a key that says where a store is. A volume that gives one needs no named store.
	Address bool
	// Recorded marks a parameter that is kept with the volume, and that its mounts are given again.
	Recorded bool
	// List lets a file give a YAML list, which is read as comma-separated text.
	List bool
	// Filled lets a value name the Kubernetes claim that the call is for, as in ${pvc.metadata.name}.
	Filled bool
	// Ignored marks a key of other plugins that means nothing here and is harmless.
	Ignored bool
	// Parse checks a value and returns its one spelling. An empty result means "not set".
	Parse func(string) (string, error)
}

// Keys is a set of declarations.
type Keys []*Key

// Values holds checked settings by the names of their keys.
type Values map[string]string

// MaxValue is the longest value, in bytes, of a key that is not a secret.
const MaxValue = 4096

// Text returns the value of k, or its default.
func (v Values) Text(k *Key) string {
	if text, ok := v[k.Name]; ok {
		return text
	}
	return k.Default
}

// Has reports whether k is set.
func (v Values) Has(k *Key) bool { return v[k.Name] != "" }

// Bool returns the value of a key that is parsed by Bool.
func (v Values) Bool(k *Key) bool { return v.Text(k) == "true" }

// Duration returns the value of a key that is parsed by Duration.
func (v Values) Duration(k *Key) time.Duration {
	d, _ := time.ParseDuration(v.Text(k))
	return d
}

// Number returns the value of a key that is parsed by Owner or Mode, or -1 if it is not set.
func (v Values) Number(k *Key) int {
	n, err := strconv.ParseInt(v.Text(k), 0, 64)
	if err != nil {
		return -1
	}
	return int(n)
}

// Over returns v with base's values where v has none.
func (v Values) Over(base Values) Values {
	merged := make(Values, len(v)+len(base))
	maps.Copy(merged, base)
	maps.Copy(merged, v)
	return merged
}

// Read checks a map that came with a call. Unknown secrets are passed over, because Nomad sends a volume's secrets
// to every call whatever they are for.
func (ks Keys) Read(place Place, given map[string]string) (Values, error) {
	values := Values{}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if strings.HasPrefix(name, "csi.storage.k8s.io/") || strings.HasPrefix(name, "storage.kubernetes.io/") {
			continue
		}
		key, text := ks.find(name), given[name]
		if place == InSecrets && (key == nil || key.Places&InSecrets == 0) {
			continue
		}
		if key != nil && key.Filled {
			text = fill(text, given)
		}
		if err := ks.set(values, place, name, text); err != nil {
			return nil, volume.Invalid.Errorf("%s: %w", place, err)
		}
	}
	return values, nil
}

// fill leaves a variable as it is if the call does not say what it stands for.
func fill(text string, given map[string]string) string {
	var pairs []string
	for variable, key := range map[string]string{"pvc.metadata.name": "pvc/name", "pvc.metadata.namespace": "pvc/namespace", "pv.metadata.name": "pv/name"} {
		if value := given["csi.storage.k8s.io/"+key]; value != "" {
			pairs = append(pairs, "${"+variable+"}", value)
		}
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

func (ks Keys) find(name string) *Key {
	name = strings.TrimSpace(name)
	same := func(other string) bool { return strings.EqualFold(name, other) }
	for _, key := range ks {
		if same(key.Name) || slices.ContainsFunc(key.Aliases, same) || key.Pattern != nil && key.Pattern.MatchString(name) {
			return key
		}
	}
	return nil
}

func (ks Keys) set(values Values, place Place, name, text string) error {
	key := ks.find(name)
	if place != InSecrets {
		text = strings.TrimSpace(text)
	}
	switch {
	case key == nil:
		return ks.unknown(place, name)
	case key.Ignored || text == "":
		return nil
	case key.Places&place == 0:
		return fmt.Errorf("key %q cannot be set here; move it to %s", key.Name, key.Places)
	case place != InSecrets && len(text) > MaxValue:
		return fmt.Errorf("key %q has a value of %d bytes; the limit is %d", key.Name, len(text), MaxValue)
	}
	if key.Parse != nil {
		parsed, err := key.Parse(text)
		if err == nil && place != InSecrets && parsed != strings.TrimSpace(parsed) { // read again from an ID or a record, it would be another
			err = errors.New("has a name that starts or ends with a space; remove the space, or rename the folder")
		}
		switch {
		case err != nil && (place == InSecrets || key.Address):
			// People put passwords in addresses, so neither is echoed.
			return fmt.Errorf("key %q: the value %w", key.Name, err)
		case err != nil:
			return fmt.Errorf("key %q: %.80q %w", name, text, err)
		}
		text = parsed
	}
	if old, ok := values[key.Name]; ok && old != text {
		return fmt.Errorf("key %q is given twice with different values; keep one", key.Name)
	}
	if text != "" {
		values[key.Name] = text
	}
	return nil
}

func (ks Keys) unknown(place Place, name string) error {
	var known []string
	for _, key := range ks {
		if key.Places&place != 0 && !key.Ignored {
			known = append(known, key.Name)
		}
	}
	if place == InSecrets {
		// What looks like a key may be the rest of a password.
		return fmt.Errorf("unknown key; %s", Suggest(name, known))
	}
	// In flow style, YAML reads what follows a comma in unquoted mount options as a key.
	if option, _, found := strings.Cut(name, "="); found {
		return fmt.Errorf("unknown key %.80q; write key: value, and put a value that has commas in quotes", option+"=...")
	}
	return fmt.Errorf("unknown key %.80q; %s", name, Suggest(name, known))
}

// Suggest offers the known word that is nearest to a mistyped one, or all of them if none is near.
func Suggest(word string, known []string) string {
	word = strings.ToLower(word[:min(len(word), 80)])
	best, bestDistance := "", 3+len(word)/6
	for _, candidate := range known {
		if d := levenshtein.Distance(word, strings.ToLower(candidate), nil); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	switch {
	case best != "":
		return fmt.Sprintf("did you mean %q?", best)
	case len(known) == 0:
		return "none is known, so remove it"
	default:
		return "use one of: " + strings.Join(known, ", ")
	}
}

// Bool parses a switch.
func Bool(text string) (string, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return "true", nil
	case "false", "no", "off", "0":
		return "false", nil
	}
	return "", errors.New("is not a switch; write true or false")
}

// Owner parses a user or group number.
func Owner(text string) (string, error) {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil || n == 1<<32-1 {
		return "", errors.New("is not a user or group number; write one such as 1000, since names differ between hosts")
	}
	return strconv.FormatUint(n, 10), nil
}

// Mode parses permissions, which are octal with or without a leading zero. Zero means "not set".
func Mode(text string) (string, error) {
	n, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(text), "0o"), 8, 12)
	switch {
	case err != nil:
		return "", errors.New(`is not an octal mode; write one such as "0770"`)
	case n == 0:
		return "", nil
	}
	return fmt.Sprintf("0%03o", n), nil
}

// Duration returns a parser of durations that are no shorter than least. It also takes whole days.
func Duration(least time.Duration) func(string) (string, error) {
	return func(text string) (string, error) {
		text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
		if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
			text = strconv.FormatUint(days*24, 10) + "h"
		}
		d, err := time.ParseDuration(text)
		if err != nil || d < least {
			return "", fmt.Errorf("is not a duration of at least %s; write a number and a unit, such as 90s, 24h or 7d", least)
		}
		return d.String(), nil
	}
}
