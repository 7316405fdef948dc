package disk

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// HistoryOf tells whether an image has a byte that is not zero. Its holes are not read.
func HistoryOf(image *os.File) (History, error) {
	buffer := make([]byte, 64<<10)
	for at := int64(0); ; {
		start, err := image.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return Untouched, nil
		}
		if err != nil {
			return Written, err
		}
		n, err := image.ReadAt(buffer, start)
		if !allZero(buffer[:n]) {
			return Written, nil
		}
		if err != nil && (n == 0 || !errors.Is(err, io.EOF)) {
			return Written, err
		}
		at = start + int64(n)
	}
}

type images struct{ *Files }

func (images) Resize(data tree.Dir, bytes int64, isNew bool) error {
	// Between another controller's look at the size and its change of it, a larger size would be cut back.
	lock, err := data.Lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	flags := unix.O_WRONLY
	if isNew {
		flags |= unix.O_CREAT
	}
	image, err := data.OpenFile(ImageFile, flags, 0o600)
	if err != nil {
		return err
	}
	defer image.Close()
	info, err := image.Stat()
	if err != nil || info.Size() >= bytes {
		return err
	}
	if err = image.Truncate((bytes + block - 1) &^ (block - 1)); errors.Is(err, unix.EFBIG) || errors.Is(err, unix.EINVAL) {
		return volume.OutOfRange.Errorf("the store's file system takes no file of %d bytes; lower capacity_min", bytes)
	}
	if err == nil && !isNew {
		err = image.Sync() // a file system must not grow into what a power cut takes back
	}
	return err
}

// MaxFrozen is the most data that is copied byte by byte while its file system's writes wait.
const MaxFrozen = 2 << 30

const noReflinks = "stop its job for the copy, or keep the store on XFS or btrfs, where a copy takes one step"

var errMoving = volume.Refused.Errorf("the disk can be written to while it is copied, so the copy would not be consistent; " + noReflinks)

// Copy takes a reflink, which is one step, or else copies the bytes of a disk that stands still. What cannot work is
// refused at once, since the call for a snapshot does not wait for a long copy.
func (i images) Copy(ctx context.Context, id string, from, to tree.Dir, progress *tree.Progress) (err error) {
	var elsewhere bool
	if i.HasWriter != nil {
		if elsewhere, err = i.HasWriter(ctx, id); err != nil {
			return err
		}
	}
	for range 2 { // a job that has mounted the disk during the first try is frozen for the second
		err = i.Node.quiet(ctx, id, func(state stillness) error {
			if elsewhere && state != frozen {
				state = moving
			}
			return copyImage(ctx, from, to, state, progress)
		})
		if !errors.Is(err, errMoving) {
			break
		}
	}
	return err
}

func copyImage(ctx context.Context, from, to tree.Dir, state stillness, progress *tree.Progress) error {
	source, err := from.OpenFile(ImageFile, unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := to.OpenFile(ImageFile, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer target.Close()
	if unix.IoctlFileClone(int(target.Fd()), int(source.Fd())) == nil {
		return nil
	}
	before, err := from.Stat(ImageFile)
	if err := errors.Join(err, to.Unlink(ImageFile)); err != nil {
		return err
	}
	if state == moving {
		return errMoving
	}
	if state == frozen && before.Blocks*512 > MaxFrozen {
		return volume.Refused.Errorf("the disk holds more than 2 GiB, so its job's writes would wait too long for a copy; " + noReflinks)
	}
	time.Sleep(min(tick, time.Until(time.Unix(before.Ctim.Unix()).Add(tick)))) // so that the next write gets another time
	progress.Files.Store(0)
	progress.Bytes.Store(0)
	if err := tree.Copy(ctx, from, to, tree.CopyOptions{Progress: progress}); err != nil {
		return err
	}
	if after, err := from.Stat(ImageFile); err != nil || after.Ctim != before.Ctim {
		return cmp.Or(err, errMoving)
	}
	return nil
}

// tick is above the longest step of the clock that stamps files.
const tick = 20 * time.Millisecond
