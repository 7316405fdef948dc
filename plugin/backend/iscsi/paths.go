package iscsi

import (
	"context"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/disk"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/pace"
)

// lacksPaths returns the LUN of a link if it is connected, but not through all of its portals.
func lacksPaths(link string) (l lun, lacks bool) {
	l, err := parseLink(link)
	if err != nil || len(l.portals) < 2 {
		return l, false
	}
	paths := len(l.paths())
	return l, paths > 0 && paths < len(l.portals)
}

// keepPaths logs in to the portals that were dead when their disks were mounted. iscsid mends only sessions that exist.
func (i *initiator) keepPaths(ctx context.Context, node *disk.Node) {
	for pace.Sleep(ctx, 3*layout.BeatEvery(i.config.Current().Duration(config.TakeoverAfter))) {
		for _, link := range node.Links() {
			if _, lacks := lacksPaths(link); lacks {
				i.addPaths(ctx, link)
			}
		}
	}
}

func (i *initiator) addPaths(ctx context.Context, link string) {
	ctx, cancel := context.WithTimeout(ctx, i.config.Current().Duration(config.CallTimeout))
	defer cancel()
	err := i.with(ctx, link, func(l lun) error {
		for _, alive := range l.sessions() {
			if found := records(l.iqn, alive.portal()); len(found) > 0 && len(alive.paths(l.number)) > 0 {
				s, err := settingsIn(found[0])
				if err == nil {
					_, err = l.logIn(ctx, s)
				}
				if err == nil {
					_, err = l.appear(ctx)
				}
				return err
			}
		}
		return nil
	})
	if err != nil {
		i.log.Debug("cannot add a path yet", "error", err) // the node's health says so
	}
}
