package conformance

import (
	"os"
	"strings"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

const xfsSize = 320 * mebibyte

func (diskStore) ADiskIsFormattedOnceAndKeepsItsFileSystem(r *rig) {
	runs := r.wrapMkfs("")
	n := r.start()
	for i, c := range []struct {
		v     volume
		magic int64
	}{
		{volume{name: "plain"}, unix.EXT4_SUPER_MAGIC},
		{volume{name: "typed", fsType: "XFS", least: xfsSize}, unix.XFS_SUPER_MAGIC},
	} {
		v := n.create(c.v)
		v.context = nil
		// A job's mount_options replace the volume's.
		for _, v.fsType = range []string{"ext4", "xfs", ""} {
			m := n.mount(v)
			require.Equal(r, c.magic, r.statfs(m.target).Type)
			m.write("as-"+v.fsType, "")
			m.unmount()
			require.Empty(r, r.devices())
		}
		n.restart()
		require.Equal(r, []string{"as-", "as-ext4", "as-xfs"}, r.names(n.mount(v).target))
		require.Equal(r, i+1, runs())
		n.unmountAll()
	}
}

func (diskStore) ADiskThatHoldsAnythingIsNeverFormatted(r *rig) {
	runs := r.wrapMkfs("")
	n := r.start()
	for words, c := range map[string]struct {
		at   int64
		text string
	}{
		"LUKS": {0, "LUKS\xba\xbe"}, "partition table": {510, "\x55\xaa"}, "LVM": {512, "LABELONE"}, "unknown data": {3000, "x"},
		"data near": {65600, "_BHRfS_M"}, "holds data and": {100*mebibyte + mebibyte/2, "one far record"},
	} {
		v := n.create(volume{name: words, least: 256 * mebibyte})
		require.NoError(r, patch(r.image(v), c.at, c.text))
		before := r.stat(r.image(v))
		r.refused(n.mountError(v), codes.FailedPrecondition, words, "neither formatted")
		require.Equal(r, before.Mtim, r.stat(r.image(v)).Mtim, "%s: the disk was written to", words)
	}
	require.Zero(r, runs())

	damaged := n.fill(volume{name: "damaged"}, "rows")
	require.NoError(r, patch(r.image(damaged), 0, strings.Repeat("\x00", 4*mebibyte)))
	require.NoError(r, patch(r.image(damaged), 11*mebibyte, "rows"))
	r.refused(n.mountError(damaged), codes.FailedPrecondition, "neither formatted")
	require.Equal(r, 1, runs())
}

func (diskStore) AnInterruptedFirstFormatIsFinished(r *rig) {
	// The first three runs each stop further on: early, with all written but the superblock's last word, and at the end.
	runs := r.wrapMkfs(`for device; do :; done
put() { dd of=$device bs=$1 seek=$2 count=1 conv=notrunc,fsync status=none; }
case $(($(wc -c <runs) % 3)):$0 in
1:*) put 4096 5 </dev/urandom; exit 1 ;;
2:*ext4) $real "$@"; put 1024 1 </dev/zero; exit 1 ;;
2:*xfs) $real "$@"; printf '\001' | put 1 126; exit 1 ;;
0:*) $real "$@"; exit 1 ;;
esac`)
	n := r.start()
	for i, v := range []volume{{name: "ext4"}, {name: "xfs", fsType: "xfs", least: xfsSize}} {
		v = n.create(v)
		for range 3 {
			require.ErrorContains(r, n.mountError(v), "cannot format")
			grown, err := n.expand(v, v.capacity+8*mebibyte)
			require.NoError(r, err)
			v.capacity = grown.GetCapacityBytes()
			n.restart()
		}
		m := n.mount(v)
		m.write("rows", "rows")
		m.unmount()
		n.holds(v, "rows")
		require.Equal(r, 3*(i+1), runs())
		require.Empty(r, imagesWith("is formatting it", []string{r.image(v)}))
	}
}

func (diskStore) WhatWouldRuinADiskIsRefusedAtCreate(r *rig) {
	n := r.start()
	for words, v := range map[string]volume{
		"ruin": {mode: manyWriters}, "while another writes": {mode: oneOfMany}, "use ext4 or xfs": {fsType: "ntfs"},
		"another device": {flags: []string{"logdev=/dev/sda"}}, "subDir": {params: settings{"subDir": "x"}},
	} {
		v.name = "db"
		r.refused(n.createError(v), codes.InvalidArgument, words)
	}
	r.refused(n.createError(volume{name: "db", fsType: "xfs", most: 100 * mebibyte}), codes.OutOfRange, "300 MiB")
	require.Empty(r, n.volumes())
	// Nomad lets a job ask for more than the volume was made for.
	r.refused(n.mountError(n.create(volume{name: "db"}).as(manyWriters)), codes.InvalidArgument, "ruin")
}

func (diskStore) AReaderOfManyFormatsNothing(r *rig) {
	n := r.start()
	v := n.create(volume{name: "db"})
	r.refused(n.mountError(v.as(manyReaders)), codes.FailedPrecondition, "no file system yet")
	require.Zero(r, r.stat(r.image(v)).Blocks)
}

func (diskStore) AMissingOrEmptyImageIsNeverMadeAgain(r *rig) {
	r.top["callTimeout"] = "20s"
	runs := r.wrapMkfs("")
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	image := r.image(v)
	require.NoError(r, os.Rename(image, r.root+"/aside"))
	require.ErrorContains(r, n.mountError(v), "disk.img")
	_, err := n.expand(v, 2<<30)
	require.ErrorContains(r, err, "disk.img")
	require.NoFileExists(r, image)

	r.write(image, "")
	require.Error(r, n.mountError(v))
	require.NoError(r, os.Rename(r.root+"/aside", image))
	n.holds(v, "rows")
	require.Equal(r, 1, runs())
}

func (diskStore) WhatATaskWritesAfterAFailedFormatIsNotFormatted(r *rig) {
	runs := r.wrapMkfs("exit 1")
	n := r.start()
	v := n.create(volume{name: "db"})
	require.ErrorContains(r, n.mountError(v), "cannot format")
	raw := v
	raw.raw = true
	m := n.mount(raw)
	require.NoError(r, patch(m.target, 65600, "_BHRfS_M"))
	m.unmount()
	r.refused(n.mountError(v), codes.FailedPrecondition, "neither formatted")
	require.Equal(r, 1, runs())
}

func (diskStore) ACreateCanBeRepeatedAfterItsStoresFileSystemHasChanged(r *rig) {
	r.keys["fsType"] = "xfs"
	n := r.start()
	plain, typed := volume{name: "plain", least: xfsSize}, volume{name: "typed", fsType: "ext4"}
	first := n.create(plain)
	require.EqualValues(r, unix.EXT4_SUPER_MAGIC, r.statfs(n.mount(n.create(typed)).target).Type)
	r.keys["fsType"] = "ext4"
	n.writeConfig()
	n.restart()
	require.Equal(r, first.id, n.create(plain).id)
	require.EqualValues(r, unix.XFS_SUPER_MAGIC, r.statfs(n.mount(first).target).Type)
}
