package conformance

import (
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/sanity"
)

func (everyStore) CSISanityPasses(r *rig) {
	size := r.size(16)
	if r.disks && !r.emulated { // growing ext4 takes a capability that not every test host has
		r.keys, size = r.keys.with("fsType", "xfs"), 320*mebibyte
	}
	n := r.start()
	require.GreaterOrEqual(r, sanity.Run(r, n.path("csi.sock"), size, false), 60)
	n.checkStoreIsEmpty()
}
