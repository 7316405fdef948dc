package tree

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"
)

// Usage is what a tree takes up: Bytes of allocated space, and Files entries of any kind below its top.
type Usage struct{ Bytes, Files int64 }

// Measure adds up the space used below dir, on one thread, leaving out other mounts. A file with several
// names gives each an equal share, so it counts once. pace may be nil; it is called before each entry, and
// its error ends the walk.
func Measure(ctx context.Context, dir Dir, pace func(context.Context) error) (Usage, error) {
	root, mount, err := openRoot(dir)
	if err != nil {
		return Usage{}, dir.fail("measure", "", err)
	}
	var usage Usage
	var shares float64
	visit := func(ctx context.Context, in *folder, name string) (*folder, error) {
		if pace != nil {
			if err := pace(ctx); err != nil {
				return nil, err
			}
		}
		n, err := pinWithin(mount, in.fd, name)
		if gone(err) || errors.Is(err, ErrMountPoint) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		defer n.close()
		usage.Files++
		if n.kind() != unix.S_IFDIR {
			shares += float64(n.used()) / float64(max(n.st.Nlink, 1))
			return nil, nil
		}
		usage.Bytes += n.used()
		sub, err := openFolder(&n, in, name)
		if gone(err) {
			return nil, nil
		}
		return sub, err
	}
	w := walk{op: "measure", workers: 1, visit: visit}
	if err := w.run(ctx, root); err != nil {
		return Usage{}, err
	}
	usage.Bytes += int64(shares + 0.5)
	return usage, nil
}
