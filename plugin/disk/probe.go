package disk

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	block = 4 << 10
	// A disk of unknown history is read at so many evenly spaced places, which is all of one of up to 64 MiB.
	samples    = 256
	sampleSize = 256 << 10
	// edge is how much is read at each end, where partition tables, RAID, LVM, ZFS and btrfs have their labels.
	edge = 2 << 20
)

// probe reads a device itself. What udev or blkid remembers of it may be missing or out of date.
type probe struct {
	device
	file   *os.File
	size   int64
	buffer []byte
}

func (d device) probe(flags int) (*probe, error) {
	f, size, err := d.open(flags)
	if err != nil {
		return nil, unreadable(d, err)
	}
	p := &probe{device: d, file: f, size: size &^ (block - 1)}
	if p.size == 0 {
		_ = f.Close()
		return nil, volume.Unreachable.Errorf("the device %s has no size, so it is not ready; check the disk on its server", d.path)
	}
	// Direct reads need memory that starts on a page.
	if p.buffer, err = unix.Mmap(-1, 0, sampleSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE); err != nil {
		_ = f.Close()
	}
	return p, err
}

func unreadable(d device, err error) error {
	kind := volume.Unreachable
	if errors.Is(err, os.ErrPermission) {
		kind = volume.Unsupported
	}
	return kind.Errorf("cannot read the device %s, so it is left as it is: %v; check its server and `dmesg`, and that the plugin is privileged", d.path, err)
}

func (p *probe) close() {
	_ = unix.Munmap(p.buffer)
	_ = p.file.Close()
}

// read returns bytes that are valid until the next read.
func (p *probe) read(at, length int64) ([]byte, error) {
	data := p.buffer[:min(length, p.size-at)]
	if _, err := p.file.ReadAt(data, at); err != nil {
		return nil, unreadable(p.device, err)
	}
	return data, nil
}

func allZero(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }

// firstData returns where a sample that is not all zeros starts, or -1.
func (p *probe) firstData(ctx context.Context, history History) (int64, error) {
	var places []int64
	for at := int64(0); at < min(edge, p.size); at += sampleSize {
		places = append(places, at, max(0, p.size-at-sampleSize))
	}
	count := int64(samples)
	if history == Untouched {
		count = 4
	}
	// These hit the spare superblocks of xfs, and those of ext4, of a disk that has lost its start.
	for i := range count {
		places = append(places, p.size/count*i&^(block-1))
	}
	for at := int64(edge); at < p.size; at *= 2 {
		places = append(places, at)
	}
	slices.Sort(places)
	var done int64
	for _, at := range places {
		end := min(at+sampleSize, p.size)
		if at = max(at, done); at >= end {
			continue
		}
		data, err := p.read(at, end-at)
		if err := errors.Join(err, ctx.Err()); err != nil || !allZero(data) {
			return at, err
		}
		done = end
	}
	return -1, nil
}

// foreign names what the first block of a disk shows, if it is something that a file system's traces can lie under.
func foreign(head []byte) string {
	switch {
	case bytes.HasPrefix(head, []byte("LUKS\xba\xbe")):
		return "a LUKS header"
	case bytes.HasPrefix(head[512:], []byte("LABELONE")):
		return "an LVM label"
	case bytes.HasPrefix(head[510:], []byte{0x55, 0xaa}):
		return "a partition table or a boot sector"
	}
	return ""
}
