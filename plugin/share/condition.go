package share

import (
	"fmt"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// sound notes what the kernel's client says of a store's servers, which it knows even while every call to them waits.
func (d *Driver) sound(m *monitor, s *site) {
	if s.Condition == nil {
		return
	}
	state, reason := s.Condition(d.cache.Point(d.cache.Key(s.Remote)))
	m.locked(func() {
		m.condition = volume.Health{State: state, Cause: volume.Unreachable, Reason: fmt.Sprintf("store %q: %s", m.label, reason)}
	})
}

// withCondition lets the client's word stand where it is as bad as the check's, since it names the server.
func (m *monitor) withCondition(health volume.Health) volume.Health {
	m.locked(func() {
		if c := m.condition; c.State == volume.Critical || c.State == volume.Warning && health.State == volume.Passing {
			health.State, health.Cause, health.Reason = c.State, c.Cause, c.Reason
		}
	})
	return health
}
