// Package backend lists the kinds of storage.
package backend

import (
	"fmt"
	"strings"

	"github.com/pannier-csi/pannier/plugin/backend/beegfs"
	"github.com/pannier-csi/pannier/plugin/backend/local"
	"github.com/pannier-csi/pannier/plugin/backend/lustre"
	"github.com/pannier-csi/pannier/plugin/backend/nfs"
	"github.com/pannier-csi/pannier/plugin/backend/smb"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/share"
)

// All is every back end. The first is the default.
var All = []share.Backend{local.Backend, nfs.Backend, smb.Backend, beegfs.Backend, lustre.Backend}

// Names lists the back ends' names.
func Names() []string {
	var names []string
	for _, b := range All {
		names = append(names, b.Name)
	}
	return names
}

// Find returns the back end of that name.
func Find(name string) (share.Backend, error) {
	for _, b := range All {
		if strings.EqualFold(b.Name, name) {
			return b, nil
		}
	}
	return share.Backend{}, fmt.Errorf("--backend %q is not known; %s", name, config.Suggest(name, Names()))
}
