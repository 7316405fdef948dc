package lustre

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/share"
)

const (
	mapSection   = "exascaler_map"
	debugSection = "debug"
)

// dialect is the config file of DDN's driver.
var dialect = &config.Dialect{
	ConfigPath: "/config/exascaler-csi-file-driver-config.yaml",
	Sections:   []string{mapSection, debugSection},
	Read: func(c *config.Config, in config.Foreign) error {
		if err := readSections(c, in.Sections); err != nil {
			return fmt.Errorf("config file %s: %w", in.ConfigPath, err)
		}
		return nil
	},
}

func readSections(c *config.Config, sections map[string]*yaml.Node) error {
	if node := sections[debugSection]; node != nil {
		text, err := config.Scalar(config.AtTop, debugSection, node)
		if err != nil {
			return err
		}
		if text, err = config.Bool(cmp.Or(text, "false")); err != nil {
			return fmt.Errorf("key %q %w", debugSection, err)
		}
		c.Debug = text == "true"
	}
	if node := sections[mapSection]; node != nil {
		if err := c.AddStores(node, slices.Concat(keys, layout.CommonKeys())); err != nil {
			return err
		}
	}
	if names := oldDefaults(c); len(names) > 1 {
		return fmt.Errorf("key %q is true in the stores %s; keep it in one", keyOldDefault.Name, strings.Join(names, " and "))
	}
	return nil
}

func oldDefaults(c *config.Config) []string {
	return slices.DeleteFunc(c.StoreNames(), func(name string) bool { return !c.Stores[name].Values.Bool(keyOldDefault) })
}

// defaultStore is the one marked as such, or else the only one. DDN's files have none called "default".
func defaultStore(c *config.Config) string {
	for _, names := range [][]string{oldDefaults(c), c.StoreNames()} {
		if len(names) == 1 {
			return names[0]
		}
	}
	return ""
}

// tidy turns DDN's keys into ours.
func tidy(values config.Values) error {
	for _, pair := range commonNames {
		if err := rename(values, pair[0], pair[1]); err != nil {
			return err
		}
	}
	if values.Has(keyManagementServers) {
		addOptions(values, managementOption+"="+strings.ReplaceAll(values.Text(keyManagementServers), ",", "+"))
		delete(values, keyManagementServers.Name)
	}
	// A volume that asks for stripes must not get its store's progressive layout instead.
	if !values.Has(keyLayout) && slices.ContainsFunc(config.Keys{keyStripeCount, keyStripeSize, keyPool}, values.Has) {
		values[keyLayout.Name] = plain
	}
	return nil
}

func rename(values config.Values, from, to *config.Key) error {
	if !values.Has(from) {
		return nil
	}
	if values.Has(to) && values.Text(to) != values.Text(from) {
		return fmt.Errorf("keys %q and %q mean the same and differ; keep one", from.Name, to.Name)
	}
	values[to.Name] = values.Text(from)
	delete(values, from.Name)
	return nil
}

// addOptions puts mount options before those that values have, which then win.
func addOptions(values config.Values, options string) {
	values[keyMountOptions.Name] = strings.Trim(options+","+values.Text(keyMountOptions), ",")
}

// resolve follows configName. DDN lets a volume override that entry's address, which a store does not allow, so such
// a volume gives its address inline and takes over the entry's settings.
func resolve(values config.Values, c *config.Config) error {
	if !values.Has(keyConfigName) {
		return nil
	}
	name := values.Text(keyConfigName)
	store, known := c.Stores[name]
	isStaticID := values.Has(keySource) && values.Has(keyMountPoint) && values.Has(layout.KeySubDir)
	switch {
	case !known && !isStaticID: // an ID cannot be corrected, and has the address in it
		return fmt.Errorf("key %q: the plugin's config has no entry %q; add it there, or %s", keyConfigName.Name, name, config.Suggest(name, c.StoreNames()))
	case !values.Has(keySource) || values.Text(keySource) == store.Values.Text(keySource):
		return rename(values, keyConfigName, layout.KeyStore)
	case values.Has(layout.KeyStore):
		return errors.New("keys \"store\" and \"configName\" are both given; keep one")
	}
	addOptions(values, store.Values.Text(keyMountOptions))
	lent := store.Values.Over(nil)
	delete(lent, share.KeyZone.Name) // it is that of the other address
	for _, pair := range commonNames {
		if values.Has(layout.KeySubDir) { // a store's owner and mode are for new folders
			delete(lent, pair[1].Name)
		}
	}
	maps.Copy(values, values.Over(lent))
	return nil
}

// staticID reads DDN's configName:exaFS:mountPoint:folder, in which exaFS has semicolons for its colons.
func staticID(id string) map[string]string {
	fields := strings.Split(id, ":")
	if len(fields) != 4 || !strings.Contains(fields[1], ";/") {
		return nil
	}
	return map[string]string{
		keyConfigName.Name: fields[0], keySource.Name: strings.ReplaceAll(fields[1], ";", ":"),
		keyMountPoint.Name: "/" + fields[2], layout.KeySubDir.Name: fields[3],
	}
}
