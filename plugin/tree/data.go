package tree

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// stepBytes is the most that one system call copies, which bounds how long a cancelled copy goes on.
	stepBytes = 64 << 20
	// holeBytes is the smallest hole that file systems keep.
	holeBytes = 4 << 10
	// extentsAhead is how many parts of a sparse file are looked for at a time.
	extentsAhead = 256
	// remoteSeekBytes is the length from which a file that looks full is worth a round trip to make sure.
	remoteSeekBytes = 1 << 20
)

type buffer [256 << 10]byte

var (
	buffers = sync.Pool{New: func() any { return new(buffer) }}
	zeros   [holeBytes]byte
)

// dataCopier copies the contents of files in the cheapest way that the file system has not yet refused.
type dataCopier struct {
	fileSystem
	progress *Progress

	noClone, noRange atomic.Bool
}

func refused(err error) bool {
	var errno unix.Errno
	if !errors.As(err, &errno) {
		return false
	}
	// ENOTSUPP is the kernel's own code, which NFS lets out.
	const enotsupp = 524
	return errno == unix.EOPNOTSUPP || errno == unix.EXDEV || errno == unix.EINVAL || errno == unix.ENOTTY ||
		errno == unix.ENOSYS || errno == unix.EPERM || errno == enotsupp
}

func (d *dataCopier) copy(ctx context.Context, src *node, dst int) error {
	size := src.size()
	if size == 0 {
		return nil
	}
	if !d.noClone.Load() {
		// A failure that matters comes up again below.
		err := unix.IoctlFileClone(dst, src.fd)
		if err == nil {
			d.progress.Bytes.Add(size)
			return nil
		}
		if refused(err) {
			d.noClone.Store(true)
		}
	}
	var err error
	if thin := src.used() < size; d.reportsHole(src, thin) {
		err = d.extents(ctx, src, dst)
	} else if thin {
		err = d.thin(ctx, src, dst)
	} else {
		err = d.span(ctx, src.fd, dst, 0, size)
	}
	if errors.Is(err, io.EOF) {
		// The file has shrunk since it was opened.
		return nil
	}
	return err
}

// reportsHole does not go by the space used alone, because attributes and space reserved past the end
// count too, and can hide a hole.
func (d *dataCopier) reportsHole(src *node, thin bool) bool {
	if !thin && d.remote && src.size() < remoteSeekBytes {
		return false
	}
	hole, err := unix.Seek(src.fd, 0, unix.SEEK_HOLE)
	return err == nil && hole < src.size()
}

// extents copies the parts of src that hold data.
func (d *dataCopier) extents(ctx context.Context, src *node, dst int) error {
	size := src.size()
	if err := d.blank(dst, size); err != nil {
		return err
	}
	for at := int64(0); at < size; {
		found, err := dataFrom(src, at)
		if err != nil {
			return ofSource("where the holes are", err)
		}
		for _, data := range found {
			d.progress.Bytes.Add(data.start - at)
			if err := d.span(ctx, src.fd, dst, data.start, data.end); err != nil {
				return err
			}
			at = data.end
		}
	}
	return nil
}

type extent struct{ start, end int64 }

// dataFrom returns the next parts of src that hold data, with an empty one if the file ends in a hole. They are found
// before any is read: space that is reserved and unwritten counts as data once the kernel has read ahead into it, so a
// copy that looked as it went would follow its own reading through all of it.
func dataFrom(src *node, at int64) (found []extent, err error) {
	for size := src.size(); at < size && len(found) < extentsAhead; {
		start, err := unix.Seek(src.fd, at, unix.SEEK_DATA)
		end := start
		if err == nil {
			end, err = unix.Seek(src.fd, start, unix.SEEK_HOLE)
		}
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.ENXIO):
			start, end = size, size
		case err != nil:
			return nil, err
		}
		at = min(end, size)
		found = append(found, extent{min(start, size), at})
	}
	return found, nil
}

// thin copies a file that uses less space than its length but reports no hole. Either it is compressed, or
// the file system cannot report holes (NFS before 4.2), and they must be found by reading.
func (d *dataCopier) thin(ctx context.Context, src *node, dst int) error {
	if err := d.blank(dst, src.size()); err != nil {
		return err
	}
	if _, err := unix.Seek(dst, 0, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) && !d.smb {
		return d.span(ctx, src.fd, dst, 0, src.size())
	}
	return d.stream(ctx, src.fd, dst, 0, src.size(), writeSparse)
}

// blank makes dst one hole.
func (d *dataCopier) blank(dst int, size int64) error {
	if d.smb {
		// This marks the file as sparse, without which a Windows server fills it.
		_ = unix.Fallocate(dst, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, holeBytes)
	}
	return notKept("the length", uninterrupted(func() error { return unix.Ftruncate(dst, size) }))
}

// span copies from at up to end inside the kernel or the file server, and otherwise through a buffer.
func (d *dataCopier) span(ctx context.Context, src, dst int, at, end int64) error {
	for at < end && !d.noRange.Load() {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		from, to := at, at
		n, err := unix.CopyFileRange(src, &from, dst, &to, int(min(end-at, stepBytes)), 0)
		if refused(err) {
			d.noRange.Store(true)
		}
		if err != nil || n == 0 {
			// Reading and writing tell which of the two files is at fault.
			break
		}
		at += int64(n)
		d.progress.Bytes.Add(int64(n))
	}
	if at == end {
		return nil
	}
	return d.stream(ctx, src, dst, at, end, writeAll)
}

func (d *dataCopier) stream(ctx context.Context, src, dst int, at, end int64, write func(int, []byte, int64) error) error {
	buf, _ := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for at < end {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		n, err := unix.Pread(src, buf[:min(end-at, int64(len(buf)))], at)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return ofSource("the contents", err)
		case n == 0:
			return io.EOF
		}
		if err := write(dst, buf[:n], at); err != nil {
			return notKept("the contents", err)
		}
		at += int64(n)
		d.progress.Bytes.Add(int64(n))
	}
	return nil
}

func writeAll(fd int, data []byte, at int64) error {
	for len(data) > 0 {
		n, err := unix.Pwrite(fd, data, at)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return err
		}
		data, at = data[n:], at+int64(n)
	}
	return nil
}

// writeSparse leaves out the blocks that are all zeros.
func writeSparse(fd int, data []byte, at int64) error {
	start := 0
	for i := 0; i < len(data); i += holeBytes {
		if block := data[i:min(i+holeBytes, len(data))]; bytes.Equal(block, zeros[:len(block)]) {
			if err := writeAll(fd, data[start:i], at+int64(start)); err != nil {
				return err
			}
			start = i + len(block)
		}
	}
	return writeAll(fd, data[start:], at+int64(start))
}
