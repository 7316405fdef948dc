package share

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const defaultStore = "default"

// site is a store as one call wants to reach it.
type site struct {
	Location
	name     string // empty if the address was given inline
	settings Settings
	flags    mount.Flags
	ref      string // what IDs say to lead back here
}

// label names the store in health and in the table of workers.
func (s *site) label() string {
	if s.name != "" {
		return s.name
	}
	return s.Address
}

// pinned reports whether the store's volumes can be used on this node alone.
func (s *site) pinned() bool { return !s.Shared && !s.Exported }

func (s *site) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("store %q: %w", s.label(), err)
}

var (
	escapeField   = strings.NewReplacer("%", "%25", "#", "%23")
	unescapeField = strings.NewReplacer("%25", "%", "%23", "#")
)

func (d *Driver) addressKeys() config.Keys {
	return slices.DeleteFunc(slices.Clone(d.Backend.Keys), func(key *config.Key) bool { return !key.Address })
}

// read checks the keys that came with a call.
func (d *Driver) read(place config.Place, given map[string]string) (config.Values, error) {
	values, err := d.keys.Read(place, given)
	if err != nil {
		return nil, err
	}
	if d.Backend.Tidy != nil {
		err = d.Backend.Tidy(values)
	}
	if err == nil && d.Backend.Resolve != nil {
		err = d.Backend.Resolve(values, d.Config.Current())
	}
	if err != nil {
		return nil, volume.Invalid.Errorf("%s: %w", place, err)
	}
	return values, nil
}

// defaultStore names the store of volumes that name none.
func (d *Driver) defaultStore() string {
	current := d.Config.Current()
	if _, declared := current.Stores[defaultStore]; declared || d.Backend.DefaultStore == nil {
		return defaultStore
	}
	return cmp.Or(d.Backend.DefaultStore(current), defaultStore)
}

// locate finds the store that checked values name or give the address of.
func (d *Driver) locate(values config.Values, secrets map[string]string, flags []string) (*site, error) {
	own, err := d.read(config.InSecrets, secrets)
	if err != nil {
		return nil, err
	}
	name, store, err := d.pickStore(values)
	if err != nil {
		return nil, err
	}
	s := &site{name: name, settings: Settings{Values: values.Over(store.Values), Secrets: store.Secrets, StoreSecrets: true, Config: d.Config.Current()}}
	s.settings.ControllerOnly = d.ControllerOnly
	flags = slices.Concat([]string{values.Text(keyMountOptions), own.Text(keyMountOptions)}, flags)
	if delete(own, keyMountOptions.Name); len(own) > 0 || len(store.Secrets) == 0 {
		s.settings.Secrets, s.settings.StoreSecrets = config.Hide(own), false
	}
	_, s.settings.Configured, _ = mount.ParseFlags(StoreFlags(store)) // checked when the config was read
	if _, s.settings.Given, err = mount.ParseFlags(flags); err != nil {
		return nil, err
	}
	if s.flags, _, err = mount.ParseFlags(append(StoreFlags(store), flags...)); err != nil {
		return nil, err
	}
	if s.Location, err = d.Backend.Locate(s.settings); err != nil {
		return nil, err
	}
	s.ref = d.reference(s, values)
	return s, nil
}

// pickStore returns the named store that values lead to. An inline address that is exactly a named store's gets that
// store's settings and secrets, which is how other plugins' volumes use the secrets file.
func (d *Driver) pickStore(values config.Values) (string, config.Store, error) {
	current := d.Config.Current()
	inline := slices.ContainsFunc(d.address, values.Has)
	if inline && !values.Has(KeyStore) {
		for _, name := range current.StoreNames() {
			store := current.Stores[name]
			if !slices.ContainsFunc(d.address, func(key *config.Key) bool { return values.Text(key) != store.Values.Text(key) }) {
				return name, store, nil
			}
		}
		return "", config.Store{}, nil
	}
	name := cmp.Or(values[KeyStore.Name], d.defaultStore())
	store, ok := current.Stores[name]
	if !ok && !values.Has(KeyStore) {
		return "", store, volume.Invalid.Errorf("the volume does not say where it is, and the plugin's config has no store %q; "+
			"give %s or store, in `parameters` for `nomad volume create` or in `context` for `nomad volume register`", name, d.addressNames())
	}
	if !ok {
		return "", store, volume.Invalid.Errorf("key \"store\": the plugin's config has no store %q; add it there, or %s",
			name, config.Suggest(name, current.StoreNames()))
	}
	for _, key := range d.address {
		if values.Has(key) && values.Text(key) != store.Values.Text(key) {
			return "", store, volume.Invalid.Errorf("key %q differs from that of store %q; give either the store or the address", key.Name, name)
		}
	}
	return name, store, nil
}

func (d *Driver) addressNames() string {
	var names []string
	for _, key := range d.address {
		names = append(names, key.Name)
	}
	return strings.Join(names, " and ")
}

// reference writes an ID's last field: a store's name, or @ and the address keys, then the transport options, all
// joined by #.
func (d *Driver) reference(s *site, values config.Values) string {
	ref := s.name
	if slices.ContainsFunc(d.address, values.Has) && !values.Has(KeyStore) {
		var fields []string
		for _, key := range d.address {
			fields = append(fields, escapeField.Replace(values.Text(key)))
		}
		ref = "@" + strings.Join(fields, "#")
	}
	if transport := d.transport(s.settings.Given); len(transport) > 0 {
		ref += "#" + strings.Join(transport, ",")
	}
	return ref
}

func (d *Driver) transport(options mount.Options) []string {
	var kept []string
	for _, option := range options {
		if d.Backend.Transport != nil && d.Backend.Transport.MatchString(option) {
			kept = append(slices.DeleteFunc(kept, func(old string) bool { return old == option }), option)
		}
	}
	return kept
}

// follow finds the store that an ID's last field leads to. Of the context it uses all but the address: the ID decides.
func (d *Driver) follow(ref string, context config.Values, secrets map[string]string, flags []string) (*site, error) {
	fields := strings.Split(strings.TrimPrefix(ref, "@"), "#")
	keys := config.Keys{KeyStore}
	if strings.HasPrefix(ref, "@") {
		keys = d.address
	}
	if len(keys) == 0 || len(fields) < len(keys) || len(fields) > len(keys)+1 {
		return nil, volume.Refused.Errorf("the ID does not belong to the %s back end; check the volume's plugin_id", d.Backend.Name)
	}
	given := map[string]string{}
	for i, key := range keys {
		given[key.Name] = unescapeField.Replace(fields[i])
	}
	values, err := d.read(config.InContext, given)
	if err != nil || len(values) != len(keys) {
		return nil, volume.Invalid.Errorf("the ID's last field does not name a store; copy the whole ID from `nomad volume status -verbose`")
	}
	if _, ok := d.Config.Current().Stores[values.Text(KeyStore)]; !ok && values.Has(KeyStore) {
		return nil, volume.Refused.Errorf("the ID names the store %q, which this plugin's config lacks; add it there, or check the volume's plugin_id", values.Text(KeyStore))
	}
	for _, key := range slices.Concat(commonKeys, d.ownKeys(false)) {
		if key != KeyStore && context.Has(key) {
			values[key.Name] = context.Text(key)
		}
	}
	// The ID's options are older than any that the context gives.
	values[keyMountOptions.Name] = strings.Join(slices.Concat(fields[len(keys):], []string{context.Text(keyMountOptions)}), ",")
	return d.locate(values, secrets, flags)
}

// find reads one of our IDs and finds its store. To all but a delete, an ID that cannot be read names nothing.
func (d *Driver) find(ref volume.Ref, snapshot bool) (volume.ID, *site, error) {
	id, err := volume.ParseID(ref.ID)
	if volume.KindOf(err) == volume.Invalid {
		return id, nil, volume.NotFound.Errorf("%v", err)
	}
	if err != nil {
		return id, nil, err
	}
	if id.Generation == registeredGeneration {
		return id, nil, notFound(id)
	}
	if id.Snapshot != snapshot {
		return id, nil, volume.NotFound.Errorf("ID %q is a %s's; give a volume's ID as clone_id and a snapshot's as snapshot_id", ref.ID, id.Noun())
	}
	s, err := d.follow(id.Store, nil, ref.Secrets, nil)
	return id, s, err
}
