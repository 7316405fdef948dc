package share

import (
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// KeyZone is for the back ends whose stores are each reached from one part of a cluster.
var KeyZone = &config.Key{
	Name: "zone", Places: config.Anywhere,
	Help: "The zone whose nodes reach the store. As a parameter it picks that zone's store, and keeps the volume to nodes with that `--zone`.",
}

// pickByZone names the store of the first wanted zone that has one, unless values say where the volume is.
func (d *Driver) pickByZone(values config.Values, wanted []string) error {
	if values.Has(KeyZone) {
		wanted = []string{values.Text(KeyZone)}
	}
	if len(wanted) == 0 || values.Has(layout.KeyStore) || slices.ContainsFunc(d.finder.Address, values.Has) {
		return nil
	}
	current := d.Config.Current()
	names := append([]string{d.finder.DefaultStore()}, current.StoreNames()...)
	for _, zone := range wanted {
		if at := slices.IndexFunc(names, func(name string) bool { return current.Stores[name].Values.Text(KeyZone) == zone }); at >= 0 {
			values[layout.KeyStore.Name] = names[at]
			return nil
		}
	}
	return volume.Full.Errorf("no store of the plugin's config has the zone %.200s; add one, or ask for another zone", strings.Join(wanted, " or "))
}

// bindToZone keeps the volume to its store's zone, if this cluster uses zones. Elsewhere no node would qualify.
func (d *Driver) bindToZone(o *order, values config.Values) error {
	zone := o.site.Settings.Text(KeyZone)
	if zone != "" && len(o.Zones) > 0 && !slices.Contains(o.Zones, zone) {
		return o.site.wrap(volume.Full.Errorf("it is in zone %s, and the topology asks for %.200s; name a store there, or change the request", zone, strings.Join(o.Zones, " or ")))
	}
	if d.Zone != "" || len(o.Zones) > 0 || values.Has(KeyZone) {
		o.meta.Zone = zone
	}
	return nil
}
