package disk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/host"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// While a disk gets its first file system, one block that mkfs leaves alone says so. The mark is on the disk itself,
// so whichever node comes next can finish the work, and it is gone before the first mount. Where mke2fs does clear that
// block, for the journal of a disk just over 128 MiB, a format that is then cut short is refused like any unknown data.
const markAt = 15 << 20

var mark = append([]byte(markText), make([]byte, block-len(markText))...)

const markText = "Pannier found this disk blank, and is formatting it.\n"

func (p *probe) marked() (bool, error) {
	if p.size <= markAt {
		return false, nil // too small for a file system
	}
	data, err := p.read(markAt, block)
	return bytes.Equal(data, mark), err
}

// setMark writes or wipes the mark. It wipes nothing but a mark.
func (d device) setMark(on bool) error {
	p, err := d.probe(os.O_RDWR | unix.O_DSYNC)
	if err != nil {
		return err
	}
	defer p.close()
	if marked, err := p.marked(); err != nil || marked == on {
		return err
	}
	if d.claimed() { // the mkfs of a plugin that was killed may still be running
		return errClaimed(d)
	}
	data := p.buffer[:block]
	if clear(data); on {
		copy(data, mark)
	}
	if _, err = p.file.WriteAt(data, markAt); volume.KindOf(err) == volume.Full {
		return volume.Full.Errorf("the store that holds the disk is full; make room, for example with `pannier trash purge`")
	}
	return err
}

func errClaimed(d device) error {
	return volume.Unreachable.Errorf("another program has claimed the device %s; see `fuser -v %[1]s` and `lsblk`", d.path)
}

// contents is what a disk that may be mounted holds.
type contents struct {
	// fs is nil if the disk is blank, or its first format was cut short.
	fs     *fileSystem
	super  superblock
	size   int64
	marked bool
}

// look reads the start of a disk, and refuses what is known not to be ours to mount.
func (d device) look() (c contents, err error) {
	p, err := d.probe(os.O_RDONLY)
	if err != nil {
		return c, err
	}
	defer p.close()
	if c.marked, err = p.marked(); err != nil {
		return c, err
	}
	head, err := p.read(0, block)
	if c.size = p.size; err != nil {
		return c, err
	}
	if what := foreign(head); what != "" {
		return c, notBlank(d, what)
	}
	for _, fs := range []*fileSystem{xfs, ext4} {
		if super, found := fs.read(head); found && super.unfinished && !c.marked {
			return c, notBlank(d, "an unfinished file system that Pannier did not begin")
		} else if found {
			if c.super = super; !super.unfinished {
				c.fs = fs
			}
			return c, nil
		}
	}
	if !allZero(head) {
		return c, notBlank(d, "unknown data")
	}
	return c, nil
}

func notBlank(d device, what string) error {
	return volume.Refused.Errorf(`the disk (%s) holds %s and no ext4 or xfs, so it is neither formatted nor mounted; `+
		`repair it with fsck or xfs_repair, use it with attachment_mode = "block-device", or make a new volume`, d.path, what)
}

// ready returns the disk's file system, after making one if the disk is known never to have held data.
func (d device) ready(ctx context.Context, wanted *fileSystem, history History, mayFormat bool) (contents, error) {
	c, err := d.look()
	if err == nil && c.fs == nil {
		if err = d.format(ctx, c, wanted, history, mayFormat); err == nil {
			c, err = d.look()
		}
		if err == nil && c.fs == nil {
			err = fmt.Errorf("mkfs.%s ended well and left no file system on %s", wanted.name, d.path)
		}
	}
	if err != nil || !d.writable() || !c.marked && !c.super.damaged {
		return c, err
	}
	if c.marked {
		err = d.setMark(false)
	} else if mayFormat && !d.claimed() {
		err = d.repair(ctx)
	}
	return c, err
}

func (d device) format(ctx context.Context, c contents, fs *fileSystem, history History, mayFormat bool) error {
	if !c.marked {
		if err := d.checkBlank(ctx, history); err != nil {
			return err
		}
	}
	switch {
	case !mayFormat || !d.writable():
		return volume.Refused.Errorf("the disk has no file system yet, and a reader makes none; mount it once as single-node-writer")
	case c.size < fs.least:
		return volume.Refused.Errorf("the disk has %s and %s needs %s; grow it", humanize.IBytes(uint64(c.size)), fs.name, humanize.IBytes(uint64(fs.least)))
	case d.claimed():
		return errClaimed(d)
	}
	mkfs := host.Tool{Name: "mkfs." + fs.name, Args: slices.Concat(fs.mkfs, []string{d.path})}
	if history == Untouched {
		mkfs.Args = slices.Concat(fs.mkfs, fs.onZeros, []string{d.path})
	}
	if err := mkfs.Installed(); err != nil {
		return err
	}
	if err := d.setMark(true); err != nil {
		return err
	}
	if _, err := mkfs.Run(ctx); err != nil {
		return fmt.Errorf("cannot format the disk; the next mount tries again: %w", err)
	}
	return nil
}

func (d device) checkBlank(ctx context.Context, history History) error {
	p, err := d.probe(os.O_RDONLY)
	if err != nil {
		return err
	}
	defer p.close()
	switch at, err := p.firstData(ctx, history); {
	case err != nil:
		return err
	case at >= 0:
		return notBlank(d, "data near "+humanize.IBytes(uint64(at)))
	case history == Written:
		return notBlank(d, "data")
	}
	return nil
}

// repair lets e2fsck mend what it can without asking, as a host does when it starts.
func (d device) repair(ctx context.Context) error {
	// A repair that is cut short leaves more to mend, so it outlasts the call.
	_, err := host.Tool{Name: "e2fsck", Args: []string{"-p", d.path}}.Run(context.WithoutCancel(ctx))
	exit, failed := errors.AsType[*host.ExitError](err)
	switch {
	case !failed:
		return err
	case exit.Code > 0 && exit.Code < 4: // mended
		return nil
	}
	return volume.Refused.Errorf(`the file system has errors that need a person (%w); mount the volume with attachment_mode = "block-device" and run e2fsck on it`, err)
}
