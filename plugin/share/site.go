package share

import (
	"fmt"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// site is a store as one call wants to reach it.
type site struct {
	Location
	layout.Place
}

// label names the store in health and in the table of workers.
func (s *site) label() string {
	if s.Name != "" {
		return s.Name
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

// find reads one of our IDs and finds its store.
func (d *Driver) find(ref volume.Ref, snapshot bool) (volume.ID, *site, error) {
	id, err := layout.ParseEntryID(ref.ID, snapshot)
	if err != nil {
		return id, nil, err
	}
	s, err := d.follow(id.Store, nil, ref.Secrets, nil)
	return id, s, err
}

// site asks the back end where a place is.
func (d *Driver) site(place layout.Place, err error) (*site, error) {
	if err != nil {
		return nil, err
	}
	s := &site{Place: place}
	s.Settings.ControllerOnly = d.ControllerOnly
	if s.Location, err = d.Backend.Locate(s.Settings); err != nil {
		return nil, err
	}
	return s, nil
}

func (d *Driver) locate(values config.Values, secrets map[string]string, flags []string) (*site, error) {
	return d.site(d.finder.Locate(values, secrets, flags))
}

func (d *Driver) follow(ref string, context config.Values, secrets map[string]string, flags []string) (*site, error) {
	return d.site(d.finder.Follow(ref, context, secrets, flags))
}
