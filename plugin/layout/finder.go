package layout

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Place is a store as one call wants to reach it.
type Place struct {
	Name     string // empty if the address was given inline
	Settings Settings
	Flags    mount.Flags
	Ref      string // what IDs say to lead back here
}

// Finder leads from a volume's ID and keys to its store.
type Finder struct {
	// Address lists the keys that say where a store is.
	Address config.Keys
	scheme  Scheme
	keys    config.Keys
	config  *config.Live
}

// NewFinder returns a finder that follows each reload of the config.
func NewFinder(scheme Scheme, live *config.Live) *Finder {
	address := slices.DeleteFunc(slices.Clone(scheme.Keys), func(key *config.Key) bool { return !key.Address })
	return &Finder{address, scheme, scheme.AllKeys(), live}
}

var (
	escapeField   = strings.NewReplacer("%", "%25", "#", "%23")
	unescapeField = strings.NewReplacer("%25", "%", "%23", "#")
)

// Read checks the keys that came with a call.
func (f *Finder) Read(place config.Place, given map[string]string) (config.Values, error) {
	values, err := f.keys.Read(place, given)
	if err != nil {
		return nil, err
	}
	if f.scheme.Tidy != nil {
		err = f.scheme.Tidy(values)
	}
	if err == nil && f.scheme.Resolve != nil {
		err = f.scheme.Resolve(values, f.config.Current())
	}
	if err != nil {
		return nil, volume.Invalid.Errorf("%s: %w", place, err)
	}
	return values, nil
}

// DefaultStore names the store of volumes that name none.
func (f *Finder) DefaultStore() string {
	current := f.config.Current()
	if _, declared := current.Stores[DefaultStore]; declared || f.scheme.DefaultStore == nil {
		return DefaultStore
	}
	return cmp.Or(f.scheme.DefaultStore(current), DefaultStore)
}

// Locate finds the store that checked values name or give the address of.
func (f *Finder) Locate(values config.Values, secrets map[string]string, flags []string) (Place, error) {
	own, err := f.Read(config.InSecrets, secrets)
	if err != nil {
		return Place{}, err
	}
	name, store, err := f.pickStore(values)
	if err != nil {
		return Place{}, err
	}
	s := Place{Name: name, Settings: Settings{Values: values.Over(store.Values), Secrets: store.Secrets, StoreSecrets: true, Config: f.config.Current()}}
	flags = slices.Concat([]string{values.Text(KeyMountOptions), own.Text(KeyMountOptions)}, flags)
	if delete(own, KeyMountOptions.Name); len(own) > 0 || len(store.Secrets) == 0 {
		s.Settings.Secrets, s.Settings.StoreSecrets = config.Hide(own), false
	}
	_, s.Settings.Configured, _ = mount.ParseFlags(StoreFlags(store)) // checked when the config was read
	if _, s.Settings.Given, err = mount.ParseFlags(flags); err != nil {
		return Place{}, err
	}
	if s.Flags, _, err = mount.ParseFlags(append(StoreFlags(store), flags...)); err != nil {
		return Place{}, err
	}
	s.Ref = f.reference(s, values)
	return s, nil
}

// pickStore returns the named store that values lead to. An inline address that is exactly a named store's gets that
// store's settings and secrets, which is how other plugins' volumes use the secrets file.
func (f *Finder) pickStore(values config.Values) (string, config.Store, error) {
	current := f.config.Current()
	inline := slices.ContainsFunc(f.Address, values.Has)
	if inline && !values.Has(KeyStore) {
		for _, name := range current.StoreNames() {
			store := current.Stores[name]
			if !slices.ContainsFunc(f.Address, func(key *config.Key) bool { return values.Text(key) != store.Values.Text(key) }) {
				return name, store, nil
			}
		}
		return "", current.Store(""), nil
	}
	name := cmp.Or(values[KeyStore.Name], f.DefaultStore())
	store, ok := current.Stores[name]
	if !ok && !values.Has(KeyStore) {
		return "", store, volume.Invalid.Errorf("the volume does not say where it is, and the plugin's config has no store %q; "+
			"give %s or store, in `parameters` for `nomad volume create` or in `context` for `nomad volume register`", name, f.AddressNames())
	}
	if !ok {
		return "", store, volume.Invalid.Errorf("key \"store\": the plugin's config has no store %q; add it there, or %s",
			name, config.Suggest(name, current.StoreNames()))
	}
	for _, key := range f.Address {
		if values.Has(key) && values.Text(key) != store.Values.Text(key) {
			return "", store, volume.Invalid.Errorf("key %q differs from that of store %q; give either the store or the address", key.Name, name)
		}
	}
	return name, store, nil
}

// AddressNames lists the address keys for a message.
func (f *Finder) AddressNames() string {
	var names []string
	for _, key := range f.Address {
		names = append(names, key.Name)
	}
	return strings.Join(names, " and ")
}

// reference writes an ID's last field: a store's name, or @ and the address keys, then the transport options, all
// joined by #.
func (f *Finder) reference(s Place, values config.Values) string {
	ref := s.Name
	if slices.ContainsFunc(f.Address, values.Has) && !values.Has(KeyStore) {
		var fields []string
		for _, key := range f.Address {
			fields = append(fields, escapeField.Replace(values.Text(key)))
		}
		ref = "@" + strings.Join(fields, "#")
	}
	if transport := f.Transport(s.Settings.Given); len(transport) > 0 {
		ref += "#" + strings.Join(transport, ",")
	}
	return ref
}

// Transport returns the options that a volume's ID carries.
func (f *Finder) Transport(options mount.Options) []string {
	var kept []string
	for _, option := range options {
		if f.scheme.Transport != nil && f.scheme.Transport.MatchString(option) {
			kept = append(slices.DeleteFunc(kept, func(old string) bool { return old == option }), option)
		}
	}
	return kept
}

// Follow finds the store that an ID's last field leads to. Of the context it uses all but the address: the ID decides.
func (f *Finder) Follow(ref string, context config.Values, secrets map[string]string, flags []string) (Place, error) {
	fields := strings.Split(strings.TrimPrefix(ref, "@"), "#")
	keys := config.Keys{KeyStore}
	if strings.HasPrefix(ref, "@") {
		keys = f.Address
	}
	if len(keys) == 0 || len(fields) < len(keys) || len(fields) > len(keys)+1 {
		return Place{}, volume.Refused.Errorf("the ID does not belong to the %s back end; check the volume's plugin_id", f.scheme.Name)
	}
	given := map[string]string{}
	for i, key := range keys {
		given[key.Name] = unescapeField.Replace(fields[i])
	}
	values, err := f.Read(config.InContext, given)
	if err != nil || len(values) != len(keys) {
		return Place{}, volume.Invalid.Errorf("the ID's last field does not name a store; copy the whole ID from `nomad volume status -verbose`")
	}
	if _, ok := f.config.Current().Stores[values.Text(KeyStore)]; !ok && values.Has(KeyStore) {
		return Place{}, volume.Refused.Errorf("the ID names the store %q, which this plugin's config lacks; add it there, or check the volume's plugin_id", values.Text(KeyStore))
	}
	for _, key := range slices.Concat(commonKeys, f.OwnKeys(false)) {
		if key != KeyStore && context.Has(key) {
			values[key.Name] = context.Text(key)
		}
	}
	// The ID's options are older than any that the context gives.
	values[KeyMountOptions.Name] = strings.Join(slices.Concat(fields[len(keys):], []string{context.Text(KeyMountOptions)}), ",")
	return f.Locate(values, secrets, flags)
}

// OwnKeys lists the back end's keys that do not say where a store is, or only the recorded ones.
func (f *Finder) OwnKeys(recordedOnly bool) (keys config.Keys) {
	for _, key := range f.scheme.Keys {
		if !key.Address && (key.Recorded || !recordedOnly) {
			keys = append(keys, key)
		}
	}
	return keys
}
