package share

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Scope selects the stores of an operator's command. With no store or parameters it is all that are known.
type Scope struct {
	// Parameters name a store or give an address, as a volume's do.
	Parameters map[string]string
	// Store is a store's name, or the address of an inline one.
	Store string
	// Known lists more stores, by the references that KnownStores returns.
	Known   []string
	Secrets map[string]string
}

// KnownStores returns the inline stores that the plugins have used whose state folders' paths start with prefix.
func KnownStores(prefix string) []string {
	var refs []string
	entries, _ := os.ReadDir(filepath.Dir(prefix))
	for _, entry := range entries {
		if dir := filepath.Join(filepath.Dir(prefix), entry.Name()); strings.HasPrefix(dir, prefix) {
			refs = append(refs, (&state{dir: dir}).inlineStores()...)
		}
	}
	return refs
}

// inScope runs task in each store once. It goes on after a failure, and returns them all.
func inScope[T any](ctx context.Context, d *Driver, scope Scope, task func(*store) ([]T, error)) ([]T, error) {
	sites := d.sites(scope.Secrets)
	for _, ref := range scope.Known {
		if s, err := d.follow(ref, nil, scope.Secrets, nil); err == nil {
			sites = append(sites, s)
		}
	}
	if scope.Store != "" {
		var labels []string
		sites = slices.DeleteFunc(sites, func(s *site) bool {
			labels = append(labels, s.label())
			return !strings.EqualFold(s.label(), scope.Store)
		})
		if len(sites) == 0 {
			return nil, volume.Invalid.Errorf("--store: no store %q is known from --config-path or --data-dir; %s", scope.Store, config.Suggest(scope.Store, labels))
		}
	}
	if len(scope.Parameters) > 0 {
		values, err := d.finder.Read(config.InContext, scope.Parameters)
		if err != nil {
			return nil, err
		}
		s, err := d.locate(values, scope.Secrets, nil)
		if err != nil {
			return nil, err
		}
		sites = []*site{s}
	}
	if len(sites) == 0 {
		return nil, volume.Invalid.Errorf("no store is known; give --config-path, or the address with --param (%s)", d.finder.AddressNames())
	}
	var all []T
	var failures []error
	seen := map[string]bool{"": true}
	for _, s := range sites {
		id, err := control(ctx, d, s, "", func(st *store) (string, error) {
			err := st.identify()
			return st.id, err
		})
		if err == nil && !seen[id] {
			var found []T
			found, err = control(ctx, d, s, "", func(st *store) ([]T, error) {
				if err := st.identify(); err != nil {
					return nil, err
				}
				return task(st)
			})
			all = append(all, found...)
		}
		seen[id], failures = true, append(failures, err)
	}
	return all, errors.Join(failures...)
}
