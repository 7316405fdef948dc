package proof

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// modelNames is how many names volumes have, and snapshots. With few, calls meet often and names come back.
const modelNames = 6

// stageOf orders the checking of a round's answers.
var stageOf = map[string]int{"unmount": 0, "mount": 1, "expand": 1, "delete": 2, "delete snapshot": 2, "create": 3, "snapshot": 3}

func named(things map[string]*thing, name string) *thing {
	for _, th := range things {
		if th.name == name {
			return th
		}
	}
	return nil
}

// choose returns an operation, most often on the round's focus, or nil if the dice ask for one that cannot be made.
func (m *model) choose(focus int) *operation {
	number := func() int { return pick(m, []int{focus, focus, m.random.IntN(modelNames)}) }
	name, snapshotName := fmt.Sprint("volume-", number()), fmt.Sprint("snapshot-", number())
	v, snapshot := named(m.volumes, name), named(m.snapshots, snapshotName)
	switch dice := m.random.IntN(100); {
	case dice < 2 && len(m.deleted) > 0: // a late call for a name that may have a successor
		return m.deletion(&thing{volume: pick(m, m.deleted)})
	case dice < 3 && len(m.deleted) > 0:
		return m.mounting(&thing{volume: pick(m, m.deleted)})
	case dice < 10 && snapshot != nil:
		return m.snapshotDeletion(snapshot)
	case dice < 18 || v == nil:
		return m.creation(fmt.Sprint("volume-", number()), v, snapshot)
	case dice < 28:
		return m.snapshotting(snapshotName, v)
	case dice < 33:
		return m.expansion(v)
	case dice < 46:
		return m.deletion(v)
	case dice < 68:
		return m.mounting(v)
	case len(v.claims) > 0:
		return m.unmounting(v, pick(m, v.claims))
	}
	return nil
}

// excused checks that an operation failed only in a way that the model allows, and reports whether it failed.
func (m *model) excused(op *operation, allowed map[codes.Code]bool) bool {
	m.Helper()
	require.True(m, op.err == nil || allowed[status.Code(op.err)], "%s %s %s failed for no reason: %v", op.kind, op.name, op.subject, op.err)
	return op.err != nil
}

// losing reports whether the round deletes what has that ID.
func (m *model) losing(id string) bool {
	return m.racing(nil, func(op *operation) bool {
		return stageOf[op.kind] == stageOf["delete"] && op.subject == id && op.err == nil
	})
}

// request returns what the name has been asked for already, since any other request for it would be refused.
func (m *model) request(things map[string]*thing, fresh order) order {
	if th := named(things, fresh.name); th != nil {
		return th.order
	}
	for _, op := range m.round {
		if op.name == fresh.name {
			return op.order
		}
	}
	return fresh
}

// enter checks the ID that a name was given, and adds it to things if it is new.
func (m *model) enter(things map[string]*thing, op *operation, id string, before, source *thing) {
	m.Helper()
	current := named(things, op.name)
	switch {
	case before != nil && id == before.id:
	case current != nil:
		require.Equal(m, current.id, id, "one name has two IDs")
	default:
		made := &thing{volume: volume{op.order, id}, capacity: volumeSize}
		if op.subject != "" {
			require.NotNil(m, source, "%s is a copy of what was deleted before", id)
			made.rows = source.rows
		}
		things[id] = made
	}
}

func (m *model) creation(name string, original, snapshot *thing) *operation {
	o := order{name: name, manyWriters: m.random.IntN(4) == 0}
	if dice := m.random.IntN(3); dice == 0 && original != nil {
		o.cloneOf = original.id
	} else if dice == 1 && snapshot != nil {
		o.snapshot = snapshot.id
	}
	o = m.request(m.volumes, o)
	op := &operation{kind: "create", on: pick(m, m.controllers), name: name, subject: o.cloneOf + o.snapshot, order: o}
	before, source := named(m.volumes, name), cmp.Or(m.volumes[o.cloneOf], m.snapshots[o.snapshot])
	var made volume
	op.call = func() (err error) {
		made, err = op.on.create(o)
		return err
	}
	op.apply = func() {
		orphaned := op.subject != "" && (source == nil || m.losing(op.subject)) && (before == nil || m.losing(before.id))
		if m.excused(op, map[codes.Code]bool{codes.NotFound: orphaned}) {
			return
		}
		m.enter(m.volumes, op, made.id, before, source)
		if v := m.volumes[made.id]; v != nil && v != before && source != nil {
			v.capacity = op.on.volumes()[made.id] // its source's, which may have grown in this round
		}
	}
	return op
}

func (m *model) snapshotting(name string, v *thing) *operation {
	o := m.request(m.snapshots, order{name: name, cloneOf: v.id})
	op := &operation{kind: "snapshot", on: pick(m, m.controllers), name: name, subject: o.cloneOf, order: o}
	before, source := named(m.snapshots, name), m.volumes[o.cloneOf]
	var id string
	op.call = func() (err error) {
		id, err = op.on.snapshot(o.cloneOf, name, purged)
		return err
	}
	op.apply = func() {
		orphaned := (source == nil || m.losing(op.subject)) && (before == nil || m.losing(before.id))
		if !m.excused(op, map[codes.Code]bool{codes.NotFound: orphaned}) {
			m.enter(m.snapshots, op, id, before, source)
		}
	}
	return op
}

func (m *model) expansion(v *thing) *operation {
	size := v.capacity + m.random.Int64N(3)*mebibyte
	op := &operation{kind: "expand", on: pick(m, m.controllers), subject: v.id}
	op.call = func() error { return op.on.expand(v.id, size, nil) }
	op.apply = func() {
		if !m.excused(op, map[codes.Code]bool{codes.NotFound: m.losing(v.id)}) {
			v.capacity = max(v.capacity, size)
		}
	}
	return op
}

// inUse reports whether another operation of the round mounts, unmounts or copies the subject.
func (m *model) inUse(op *operation) bool {
	return m.racing(op, func(other *operation) bool {
		return other.subject == op.subject && slices.Contains([]string{"mount", "unmount", "create", "snapshot"}, other.kind)
	})
}

func (m *model) deletion(v *thing) *operation {
	op := &operation{kind: "delete", on: pick(m, m.controllers), subject: v.id}
	op.call = func() error { return op.on.delete(v.id) }
	op.apply = func() {
		if m.excused(op, map[codes.Code]bool{codes.FailedPrecondition: m.volumes[v.id] != nil && len(v.claims) > 0 || m.inUse(op)}) {
			return
		}
		require.Empty(m, v.claims, "%s was deleted while it was mounted", v.id)
		delete(m.volumes, v.id)
		m.deleted = append(m.deleted[max(0, len(m.deleted)-10):], v.volume)
	}
	return op
}

func (m *model) snapshotDeletion(snapshot *thing) *operation {
	op := &operation{kind: "delete snapshot", on: pick(m, m.controllers), subject: snapshot.id}
	op.call = func() error { return op.on.deleteSnapshot(snapshot.id) }
	op.apply = func() {
		if !m.excused(op, map[codes.Code]bool{codes.FailedPrecondition: m.inUse(op)}) {
			delete(m.snapshots, snapshot.id)
		}
	}
	return op
}

// rivals reports whether another node mounts or unmounts the claim's volume for writing in this round.
func (m *model) rivals(c *claim) bool {
	return !c.readOnly && !c.manyWriters && m.racing(nil, func(op *operation) bool {
		return op.subject == c.id && op.claim != nil && op.on != c.node && !op.claim.readOnly
	})
}

func (m *model) mounting(v *thing) *operation {
	node := pick(m, m.nodes)
	c := node.claim(v.volume, m.random.IntN(4) == 0)
	// A refusal takes until the rival's next heartbeat, so few mounts ask for one.
	if !c.readOnly && (v.hasWriterBesides(node) || m.rivals(c)) && m.random.IntN(12) > 0 {
		c = node.claim(v.volume, true)
	}
	op := &operation{kind: "mount", on: node, subject: v.id, claim: c, call: c.mount, cutShort: c.unmount}
	op.apply = func() {
		contested := !c.readOnly && v.hasWriterBesides(node)
		if m.excused(op, map[codes.Code]bool{
			codes.NotFound: m.volumes[v.id] == nil || m.losing(v.id), codes.FailedPrecondition: contested || m.rivals(c), codes.Unavailable: op.cut,
		}) {
			require.Empty(m, m.mountsBelow(c.target), "a mount failed and is there")
			require.NoError(m, c.unmount())
			return
		}
		require.Contains(m, m.volumes, v.id, "a deleted volume was mounted")
		require.False(m, contested, "%s has two writing nodes", v.id)
		m.requireRows(v, c.target)
		v.claims = append(v.claims, c)
	}
	return op
}

func (m *model) unmounting(v *thing, c *claim) *operation {
	op := &operation{kind: "unmount", on: c.node, subject: v.id, claim: c, call: c.unmount}
	op.apply = func() {
		require.NoError(m, op.err)
		require.NoDirExists(m, c.target)
		require.NoError(m, os.RemoveAll(filepath.Dir(filepath.Dir(c.target))))
		v.claims = slices.DeleteFunc(v.claims, func(other *claim) bool { return other == c })
	}
	return op
}
