// Package backend lists the kinds of storage.
package backend

import (
	"fmt"
	"strings"

	"github.com/pannier-csi/pannier/plugin/backend/beegfs"
	"github.com/pannier-csi/pannier/plugin/backend/image"
	"github.com/pannier-csi/pannier/plugin/backend/iscsi"
	"github.com/pannier-csi/pannier/plugin/backend/kubevirt"
	"github.com/pannier-csi/pannier/plugin/backend/local"
	"github.com/pannier-csi/pannier/plugin/backend/lustre"
	"github.com/pannier-csi/pannier/plugin/backend/nfs"
	"github.com/pannier-csi/pannier/plugin/backend/smb"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Backend is a kind of storage. One with no Locate has no folder store.
type Backend struct {
	share.Backend
	// Open returns the plugin. It touches no storage.
	Open func(share.Options) (volume.Plugin, error)
}

// All is every back end. The first is the default.
var All = []Backend{
	{local.Backend, folders},
	{nfs.Backend, folders},
	{smb.Backend, folders},
	{beegfs.Backend, folders},
	{lustre.Backend, folders},
	{image.Backend, image.Open},
	{iscsi.Backend, iscsi.Open},
	{kubevirt.Backend, kubevirt.Open},
}

func folders(opts share.Options) (volume.Plugin, error) {
	driver, err := share.New(opts)
	if err != nil {
		return volume.Plugin{}, err
	}
	return driver.Plugin(), nil
}

// Names lists the back ends' names.
func Names() []string {
	var names []string
	for _, b := range All {
		names = append(names, b.Name)
	}
	return names
}

// Find returns the back end of that name.
func Find(name string) (Backend, error) {
	for _, b := range All {
		if strings.EqualFold(b.Name, name) {
			return b, nil
		}
	}
	return Backend{}, fmt.Errorf("--backend %q is not known; %s", name, config.Suggest(name, Names()))
}
