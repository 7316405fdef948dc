package disk

import (
	"cmp"

	"github.com/dustin/go-humanize"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// DefaultSize is that of a disk for which none is asked.
const DefaultSize = 1 << 30

// Check refuses the ways of using a disk that would ruin it.
func Check(capabilities ...volume.Capability) error {
	for _, c := range capabilities {
		switch {
		case c.Access == volume.MultiNodeMultiWriter && !c.Block:
			return volume.Invalid.Errorf(`several nodes that write to one ext4 or xfs would ruin it; use access_mode = "single-node-writer", ` +
				`or attachment_mode = "block-device", or a back end of folders such as nfs`)
		case c.Access == volume.MultiNodeSingleWriter:
			return volume.Invalid.Errorf(`nodes cannot read a disk while another writes to it; use access_mode = "single-node-writer" or "multi-node-reader-only"`)
		}
		if _, err := parseFSType(c.FSType); err != nil {
			return volume.Invalid.Errorf("fs_type %.80q %w", c.FSType, err)
		}
		if _, _, err := parseFlags(c.Flags); err != nil {
			return err
		}
	}
	return nil
}

func parseFlags(given []string) (mount.Flags, mount.Options, error) {
	flags, options, err := mount.ParseFlags(given)
	if options.Has("journal_dev", "journal_path", "logdev", "rtdev") {
		err = volume.Invalid.Errorf("the mount options journal_dev, journal_path, logdev and rtdev would lead to another device; remove them")
	}
	return flags, options, err
}

// Order checks a request for a disk, whose parameters are own. It returns the file system that the volume itself asks
// for, if any, and the size to make. A copy that asks for no size gets 0.
func Order(req volume.CreateRequest, own, store config.Values) (fsType string, bytes int64, err error) {
	if err := Check(req.Capabilities...); err != nil {
		return "", 0, err
	}
	fsType, least := own.Text(KeyFSType), int64(1<<20)
	for _, c := range req.Capabilities {
		asked, _ := parseFSType(c.FSType)
		if fsType = cmp.Or(fsType, asked); !c.Block {
			least = fileSystems[cmp.Or(fsType, store.Text(KeyFSType), ext4.name)].least
		}
	}
	switch size := req.Size; {
	case req.FromSnapshot != "" || req.FromVolume != "":
		return fsType, cmp.Or(size.Min, size.Max), nil
	case size.Max > 0 && size.Max < least:
		return "", 0, volume.OutOfRange.Errorf("the smallest disk of this kind has %s; raise capacity_max", humanize.IBytes(uint64(least)))
	default:
		return fsType, max(cmp.Or(size.Min, size.Max, DefaultSize), least), nil
	}
}

// Sharing returns the narrowest of three modes that covers a use: SingleNodeWriter, which stands beside no other
// node, MultiNodeReader and MultiNodeMultiWriter.
func Sharing(access volume.Access) volume.Access {
	if access == volume.MultiNodeReader || access == volume.MultiNodeMultiWriter {
		return access
	}
	return volume.SingleNodeWriter
}
