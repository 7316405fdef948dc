package kubevirt

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestADiskIsFoundOnlyByAllOfTheSerialThatItsBusShows(t *testing.T) {
	const scsi, virtio, twin = "11111111-aaaa-4aaa-8aaa-aaaaaaaaaaaa", "22222222-bbbb-4bbb-8bbb-bbbbbbbbbbbb", "33333333-cccc-4ccc-8ccc-cccccccccccc"
	page := func(serial string) string { return string([]byte{0, 0x80, 0, byte(len(serial))}) + serial }
	c := connector{sysfs: t.TempDir()}
	for path, text := range map[string]string{
		"vda/serial": "", "loop0/size": "0", "sda/device/vpd_pg80": page(""),
		"vdb/serial": virtio[:20], "sdb/device/vpd_pg80": page(scsi),
		"sdc/device/vpd_pg80": page(scsi), "sdc/device/state": "offline\n",
		"sdd/device/vpd_pg80": page(twin), "vdc/serial": twin[:20],
		"sde/device/vpd_pg80": page(scsi)[:24],
	} {
		path = filepath.Join(c.sysfs, "block", path)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	}
	for serial, want := range map[string]string{scsi: "sdb", virtio: "vdb", "": "", scsi[:20]: "", scsi[:35] + "b": "", virtio[:19]: ""} {
		found, err := c.Find(serial)
		require.NoError(t, err)
		require.Equal(t, want, found, serial)
	}
	_, err := c.Find(twin)
	require.ErrorContains(t, err, "sdd and vdc")
}
