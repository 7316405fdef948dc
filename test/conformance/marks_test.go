package conformance

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

func (v volume) in(namespace string) volume {
	v.namespace = namespace
	return v
}

func (everyStore) ARefusedNamespaceGainsNothingByACrash(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db", namespace: "prod"}, "rows")
	left := filepath.Join(r.dataDir("rows"), "..", "namespace.dev")
	time.Sleep(1100 * time.Millisecond) // some servers keep times in whole seconds
	r.write(left, "")                   // what a plugin leaves that is killed before it sees the owner's mark
	n.holds(v, "rows")
	r.refused(n.mountError(v.in("dev")), codes.FailedPrecondition, "prod", "dev")
	n.holds(v, "rows")
	r.refused(n.mountError(v.in("PROD")), codes.FailedPrecondition, "prod", "PROD")
	n.holds(v, "rows")
}

func (sharedStore) OfNamespacesThatRaceAtMostOneWins(r *rig) {
	nodes := []*node{r.start(), r.start()}
	for round := range r.count(30, 3) {
		v := nodes[0].create(volume{name: fmt.Sprint("v", round)})
		var claims []*mount
		for _, n := range nodes {
			claims = append(claims, n.claim(v.in("a")), n.claim(v.in("b")))
		}
		errs := together(len(claims), func(i int) error { return claims[i].stage() })
		won := func(first int) bool { return slices.Contains([]error{errs[first], errs[first+2]}, nil) }
		require.False(r, won(0) && won(1), "%v", errs)
	}
}

func (hostFolder) ASnapshotWhoseRemovalWasCutShortIsMadeAnew(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	first := n.snapshot(v, "monday")
	data := r.glob(r.base, "snapshots/*/*/data")[0]
	require.NoError(r, os.RemoveAll(data))
	r.write(data, "")
	second := n.snapshot(v, "monday")
	require.NotEqual(r, first, second)
	n.holds(n.create(volume{name: "restored", snapshot: second}), "rows")
}

// The disk's image is what a host that dies would leave, since it gets nothing that is still in the host's memory.
func (program) WhatASharedFolderAcknowledgesHasLeftTheHostsMemory(r *rig) {
	disk := r.newDisk("rw", "mkfs.ext4", "-q")
	r.keys = settings{"path": disk, "shared": "true"}
	onDisk := func(text string) int { return strings.Count(r.read(disk+".img"), text) }
	n := r.start()
	v := n.create(volume{name: "db"})
	require.Positive(r, onDisk(v.id))

	rows := rand.Text()
	n.mount(v).write("rows", rows)
	n.create(volume{name: "clone", cloneOf: v.id})
	require.GreaterOrEqual(r, onDisk(rows), 2)
}
