//go:build guest

package conformance

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

type quotas struct{ group } // stores on a file system with project quotas

func TestQuotasOnXFS(t *testing.T) {
	run(t, localBelow(func(*rig) string { return "/srv" }), quotas{})
}

func TestQuotasOnExt4(t *testing.T) {
	disks := map[*rig]string{}
	runAlone(t, localBelow(func(r *rig) string {
		if disks[r] == "" {
			disks[r] = r.newDisk("prjquota", "mkfs.ext4", "-q", "-O", "quota,project")
		}
		return disks[r]
	}), quotas{})
}

func localBelow(parent func(*rig) string) backend {
	return backend{kind: "local", emulated: true, newStore: func(r *rig) store { return localAt(r.newDir(parent(r)), false) }}
}

func (r *rig) df(path string) int64 {
	stat := r.statfs(path)
	return int64(stat.Blocks) * stat.Bsize
}

// grow writes a file as a task would. A process with CAP_SYS_RESOURCE passes ext4's limits.
func (m *mount) grow(name string, mebibytes int) error {
	return asUser(nobody, nobody, func() error { return os.WriteFile(m.path(name), make([]byte, mebibytes*mebibyte), 0o666) })
}

func (m *mount) checkLimit(mebibytes int) {
	r := m.n.r
	r.Helper()
	require.EqualValues(r, mebibytes*mebibyte, r.df(m.target))
	err := m.grow("excess", mebibytes+1)
	require.True(r, errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT), "writing past the size gave: %v", err)
	require.NoError(r, os.Remove(m.path("excess")))
}

func (quotas) TheSizeIsShownEnforcedAndExpanded(r *rig) {
	n := r.start()
	v := n.create(volume{name: "db", least: 4 * mebibyte, params: settings{"enforceSize": "true"}})
	require.Equal(r, "true", v.context["sizeEnforced"])
	m := n.mount(v)
	require.NoError(r, m.grow("rows", 2))
	m.checkLimit(4)
	stats, err := n.NodeGetVolumeStats(ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: v.id, VolumePath: m.target})
	require.NoError(r, err)
	require.EqualValues(r, 4*mebibyte, stats.GetUsage()[0].GetTotal())
	require.GreaterOrEqual(r, stats.GetUsage()[0].GetUsed(), int64(2*mebibyte))

	_, err = n.expand(v, 12*mebibyte)
	require.NoError(r, err)
	require.NoError(r, m.grow("more", 4))
	m.checkLimit(12)

	// A volume that is full to the last block must still be mounted and deleted.
	require.Error(r, m.grow("excess", 13))
	m.unmount()
	n.mount(v).unmount()
	n.delete(v)

	odd := n.create(volume{name: "odd", least: 1_000_001, most: 1_000_001})
	require.EqualValues(r, 1_000_001, odd.capacity)
	require.InDelta(r, 1_000_001, r.df(n.mount(odd).target), 4096)
}

func (quotas) CopiesAndNamesakesHaveLimitsOfTheirOwn(r *rig) {
	r.addStore("second")
	n := r.start()
	v := n.create(volume{name: "db", least: 4 * mebibyte})
	m := n.mount(v)
	require.NoError(r, m.grow("rows", 3))
	snapshot := n.snapshot(v, "monday")

	n.mount(n.create(volume{name: "restored", snapshot: snapshot})).checkLimit(4)
	n.mount(n.create(volume{name: "clone", cloneOf: v.id, least: 6 * mebibyte})).checkLimit(6)
	namesake := n.mount(n.create(volume{name: "db", namespace: "other", least: 5 * mebibyte, params: settings{"store": "second"}}))
	require.NoError(r, namesake.grow("rows", 4))
	namesake.checkLimit(5)
	m.checkLimit(4)
}

func (quotas) ALimitSurvivesTheTrashAndGoesWithTheData(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db", least: 4 * mebibyte}, "rows")
	project := strings.Fields(r.command("", "lsattr", "-pd", r.dataDir("rows")))[0]
	n.delete(v)
	n.cli("trash", "restore", "db")
	m := n.mount(v)
	m.checkLimit(4)
	m.unmount()
	n.delete(v)

	// df of any folder in a project shows that project's limit.
	probe := r.newDir(r.root)
	r.command("", "chattr", "+P", "-p", project, probe)
	require.EqualValues(r, 4*mebibyte, r.df(probe))
	n.cli("trash", "purge", "--all")
	r.eventually(func() error {
		if size := r.df(probe); size != r.df(r.root) {
			return fmt.Errorf("project %s still has a limit of %d", project, size)
		}
		return nil
	})
}
