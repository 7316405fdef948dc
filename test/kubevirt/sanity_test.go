package kubevirt

import (
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/sanity"
)

func (cases) AllOfCSISanityPasses(r *rig) {
	r.useLoops()
	p := r.start(launch{vm: "a", config: "stores: {default: {maxVolumes: 3, onDelete: purge}}"})
	require.GreaterOrEqual(r, sanity.Run(r, p.socket(), usualSize, true), 77)
	r.awaitCount(claims, 0)
	r.awaitCount(snapshots, 0)
}
