package iscsi

import (
	"context"
	"fmt"
	"time"

	"github.com/pannier-csi/pannier/plugin/disk"
	"github.com/pannier-csi/pannier/plugin/host"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Health adds to each store's health why one of its exports is missing.
func (c *controller) Health() []volume.Health { return c.withTrouble(c.Files.Health()) }

func (c *controller) Check(ctx context.Context) []volume.Health {
	return c.withTrouble(c.Files.Check(ctx))
}

func (c *controller) withTrouble(all []volume.Health) []volume.Health {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, health := range all {
		if err := c.trouble[health.Store]; err != nil && health.State != volume.Critical {
			all[i].State, all[i].Cause, all[i].Reason = volume.Critical, volume.KindOf(err), "an attached volume is not exported: "+err.Error()
		}
	}
	return all
}

// nodeHealth speaks for a node that has no store, by its initiator.
type nodeHealth struct{ *disk.Files }

func (n nodeHealth) Health() []volume.Health {
	health := volume.Health{Store: "initiator", Named: true, State: volume.Passing}
	sessions := allSessions()
	health.Reason = fmt.Sprintf("%d sessions", len(sessions))
	for _, link := range n.Node.Links() {
		if l, lacks := lacksPaths(link); lacks {
			health.State, health.Cause = volume.Warning, volume.Unreachable
			health.Reason = fmt.Sprintf("%s has fewer paths than portals; check the server's portals and the network", l)
		}
	}
	for _, s := range sessions {
		if !s.loggedIn() {
			health.State, health.Cause = volume.Warning, volume.Unreachable
			health.Reason = fmt.Sprintf("the session with %s at %s has lost its connection; check that server and the network, or stop the job if another node has taken over", s.target(), s.portal())
		}
	}
	if err := (host.Tool{Name: "iscsiadm"}).Installed(); err != nil {
		health.State, health.Cause, health.Reason = volume.Critical, volume.KindOf(err), err.Error()
	}
	return []volume.Health{health}
}

func (n nodeHealth) Check(context.Context) []volume.Health { return n.Health() }

func (nodeHealth) Volumes(context.Context, string) ([]volume.Detail, error) { return nil, nil }

func (nodeHealth) Elect(context.Context, string, time.Duration) (bool, error) { return false, nil }
