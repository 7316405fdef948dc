package config

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// Dialect is the files of another plugin, and those of its flags that are the back end's own too.
type Dialect struct {
	// ConfigPath is read if it exists and --config-path is not given.
	ConfigPath string
	// Sections are its keys at the top of the config file, where they may stand beside ours.
	Sections []string
	// Any of Flags chooses the back end when --backend is not given.
	Flags []Flag
	// Read adds what the sections and the files say to c, before its stores are checked. It may be nil.
	Read func(c *Config, in Foreign) error
}

// Flag names a further file or, if it has a Key, sets that key of the store "default" whatever the config says.
type Flag struct {
	Name, Help string
	Key        *Key
}

// Foreign is what a dialect reads.
type Foreign struct {
	NodeID     string
	ConfigPath string
	// Sections holds those that the config file has, by the dialect's spelling.
	Sections map[string]*yaml.Node
	// Paths holds the files that were named, by their flags.
	Paths map[string]string
	// Previous is the config in force, or nil at the start.
	Previous *Config
}

// AllFlags is Flags for a dialect that may be nil.
func (d *Dialect) AllFlags() []Flag {
	if d == nil {
		return nil
	}
	return d.Flags
}

// read adds all that the dialect's flags and files say.
func (d *Dialect) read(c *Config, given map[string]string, in Foreign) error {
	values := Values{}
	for _, flag := range d.AllFlags() {
		if flag.Key == nil {
			continue
		}
		if err := (Keys{flag.Key}).set(values, InStore, flag.Key.Name, given[flag.Name]); err != nil {
			return fmt.Errorf("--%s: %w", flag.Name, err)
		}
	}
	if store := c.Stores["default"]; len(values) > 0 {
		c.Stores["default"] = Store{Values: values.Over(store.Values), Secrets: store.Secrets}
	}
	if d == nil || d.Read == nil {
		return nil
	}
	return d.Read(c, in)
}

func (d *Dialect) sectionKeys() Keys {
	var keys Keys
	if d != nil {
		for _, name := range d.Sections {
			keys = append(keys, &Key{Name: name, Places: AtTop})
		}
	}
	return keys
}

// ReadSecretYAML gives visit the top of the file that flag names, unless it names none or the file is empty.
func (in Foreign) ReadSecretYAML(flag string, visit func(*yaml.Node) error) error {
	path := in.Paths[flag]
	if path == "" {
		return nil
	}
	data, err := ReadFile(path)
	if err != nil {
		return fmt.Errorf("%w; check --%s and the template's destination", err, flag)
	}
	root, err := decode(data, InSecrets)
	if err == nil && root != nil {
		err = visit(root)
	}
	if err != nil {
		return fmt.Errorf("--%s %s: %w", flag, path, err)
	}
	return nil
}

// AddStores reads a section that has the shape of `stores`.
func (c *Config) AddStores(section *yaml.Node, keys Keys) error {
	doc := document{stores: map[string]Values{}}
	for name, store := range c.Stores {
		doc.stores[name] = store.Values
	}
	if err := EachPair(section, func(name string, store *yaml.Node) error { return doc.addStore(keys, InStore, name, store) }); err != nil {
		return err
	}
	for name, values := range doc.stores {
		c.Stores[name] = Store{Values: values, Secrets: c.Stores[name].Secrets}
	}
	return nil
}
