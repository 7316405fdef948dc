// Package kubevirt serves nodes that are KubeVirt VMs. Its controller makes DataVolumes in the cluster that runs the
// VMs and hot-plugs them, and its node finds them by their serial numbers.
package kubevirt

import (
	"context"
	"slices"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/disk"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Backend describes the back end. It has no folder store.
var Backend = share.Backend{
	Scheme: layout.Scheme{
		Name:  "kubevirt",
		Keys:  slices.Concat(pluginKeys, config.Keys{keyClass, keySnapshotClass, keyBus, keySerial, disk.KeyFSType}),
		Disks: true,
	},
	Dialect:  dialect,
	Defaults: func(string) config.Values { return nil },
}

// Open returns the plugin. A node needs nothing of the infrastructure cluster, and a controller nothing of its host.
func Open(opts share.Options) (p volume.Plugin, err error) {
	var (
		shown         inspector
		starts, stops []func()
	)
	if !opts.NodeOnly {
		c, err := NewController(opts)
		if err != nil {
			return p, err
		}
		life, stop := context.WithCancel(context.Background())
		p.Controller, p.Attacher, shown.controller = c, c, c
		starts, stops = append(starts, func() {
			go c.patrol(life, func() { c.Check(life) })
			go c.patrol(life, func() { c.reclaim(life) })
		}), append(stops, stop)
	}
	// A controller's plugin also has a node, by which it tells its callers that nodes have to grow their disks.
	node, err := disk.NewNode(opts, connector{"/sys", opts.Config})
	if err != nil {
		return p, err
	}
	p.Node, p.Grower = node, node
	if !opts.ControllerOnly {
		if p.NodeID, err = ownVM(opts); err != nil {
			return p, err
		}
		p.MaxVolumes, shown.mounts = int64(settingsOf(opts.Config.Current()).Number(keyMaxVolumes)), node.Mounts
		starts, stops = append(starts, node.Start), append(stops, node.Close)
	}
	p.Inspector, p.Start, p.Close = shown, inTurn(starts), inTurn(stops)
	return p, nil
}

func inTurn(steps []func()) func() {
	return func() {
		for _, step := range steps {
			step()
		}
	}
}
