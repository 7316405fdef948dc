package share

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// renewed returns the way to the same store under the config that is now in force.
func (d *Driver) renewed(s *site) *site {
	current := d.Config.Current()
	if s.Settings.Config == current {
		return s
	}
	fresh := *s
	fresh.Settings.Config = current
	var err error
	if fresh.Location, err = d.Backend.Locate(fresh.Settings); err != nil {
		return s
	}
	return &fresh
}

// wayIn chooses the way to a store for work that no call has brought one for. It is the config's, which may be nil,
// unless the config cannot know the address or the credentials. Then it is the last way that a volume gave.
func (d *Driver) wayIn(m *monitor, configured *site) *site {
	var last *site
	if m.locked(func() { last = m.lastSite }); last == nil {
		return configured
	}
	broughtSecrets := len(last.Settings.Secrets) > 0 && !last.Settings.StoreSecrets
	if configured == nil || last.Name == "" || broughtSecrets && len(configured.Settings.Secrets) == 0 && last.Address == configured.Address {
		return d.renewed(last)
	}
	return configured
}

// siteOf returns the way to the store of that label.
func (d *Driver) siteOf(label string) (*site, error) {
	if _, named := d.Config.Current().Stores[label]; named {
		return d.namedSite(label)
	}
	for _, s := range d.sites(nil) {
		if s.label() == label {
			return s, nil
		}
	}
	return nil, volume.NotFound.Errorf("this plugin knows no store %q", label)
}

// sites returns the named stores, and the inline ones that this plugin has used.
func (d *Driver) sites(secrets map[string]string) []*site {
	byLabel := map[string]*site{}
	for _, ref := range d.state.inlineStores() {
		if s, err := d.follow(ref, nil, secrets, nil); err == nil {
			byLabel[s.label()] = s
		}
	}
	for _, m := range d.allMonitors() {
		if s := d.wayIn(m, nil); s != nil && s.Name == "" {
			byLabel[m.label] = s
		}
	}
	for _, name := range d.Config.Current().StoreNames() {
		if s, err := d.namedSite(name); err == nil {
			byLabel[name] = s
		}
	}
	var sites []*site
	for _, label := range slices.Sorted(maps.Keys(byLabel)) {
		sites = append(sites, byLabel[label])
	}
	return sites
}

func (d *Driver) namedSite(name string) (*site, error) {
	s, err := d.locate(config.Values{layout.KeyStore.Name: name}, nil, nil)
	if err != nil {
		return nil, err
	}
	return d.wayIn(d.monitor(name), s), nil
}

// revisit runs task in the store of a use: the way that it was made, which a reload may since have changed and whose
// credentials this process may never have seen, or else as its ID leads.
func (d *Driver) revisit(ctx context.Context, u use, task func(*store, volume.ID) error) error {
	id, err := u.entry()
	if err != nil {
		return err
	}
	m := d.monitor(u.Store)
	run := func(st *store) (none, error) {
		if err := st.expect(id); err != nil {
			return none{}, err
		}
		return none{}, task(st, id)
	}
	if st, ok := d.reopen(u, m); ok {
		_, err := run(st)
		if st.close(); err == nil {
			return nil
		}
	}
	s, err := d.follow(id.Store, nil, nil, nil)
	if s = d.wayIn(m, s); s == nil {
		return err
	}
	_, err = attempt(ctx, d, s, m, run)
	return err
}

func (d *Driver) reopen(u use, m *monitor) (st *store, ok bool) {
	st = &store{site: &site{Location: Location{Address: cmp.Or(u.Path, u.Store), Folder: u.Folder, Shared: true}}, d: d, monitor: m}
	if u.Path == "" {
		var newest string
		m.locked(func() { newest = m.way })
		for _, st.mountKey = range []string{newest, u.way()} {
			if st.mountKey != "" {
				if st.root, ok = d.cache.Find(st.mountKey); ok {
					break
				}
			}
		}
		return st, ok
	}
	var err error
	st.root, err = tree.Open(u.Path)
	return st, err == nil
}

// borrow opens a store through the mount of a volume, if the volume's secrets were lost with an earlier process.
func (d *Driver) borrow(s *site, m *monitor) (*store, bool) {
	if s.Remote == nil || len(s.Settings.Secrets) > 0 || s.Name != "" {
		return nil, false
	}
	// The earlier process's client is dead if the secret has changed since, so one that the config leads to comes first.
	if s.Condition != nil {
		if root, err := d.cache.Open(d.life, s.Remote); err == nil {
			root.Close()
			return nil, false
		}
	}
	for _, u := range d.journal.all() {
		if u.Store == m.label && !u.ended && u.Process != d.state.process {
			return d.reopen(u, m)
		}
	}
	return nil, false
}
