package share

import (
	"context"
	"strconv"
	"strings"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// Expand raises a volume's size. A quota takes effect in running tasks at once, so nodes have nothing to do.
func (d *Driver) Expand(ctx context.Context, ref volume.Ref, size volume.Size) (int64, error) {
	return withVolume(ctx, d, ref, func(e *entry) (int64, error) {
		if size.Max > 0 && size.Max < e.Capacity {
			return 0, volume.OutOfRange.Errorf("%s has %d bytes and cannot shrink to %d; raise capacity_max", e, e.Capacity, size.Max)
		}
		if size.Min > e.Capacity && (e.st.Shared || d.Backend.Disks) {
			if err := e.st.mark(e.dir, sizeMarkOf(size.Min)); err != nil {
				return 0, e.deleted(err)
			}
		}
		for wanted := max(e.Capacity, size.Min); ; {
			err := e.resize(wanted)
			if err == nil {
				wanted, err = e.largestAsked()
			} else {
				_ = e.dir.Unlink(sizeMarkOf(wanted)) // a size that cannot be had must not fail each later expand
			}
			if err != nil || wanted <= e.Capacity {
				return e.Capacity, err
			}
		}
	})
}

// sizeMark starts the name of an empty file that gives the size which an expand asks for. Two controllers can replace
// each other's record, so each marks first and looks last, and whoever writes last sees the largest.
const sizeMark = "size."

func sizeMarkOf(size int64) string { return sizeMark + strconv.FormatInt(size, 10) }

// largestAsked also removes the marks that the record has outgrown.
func (e *entry) largestAsked() (largest int64, err error) {
	if err := e.dir.Refresh(); err != nil {
		return 0, e.deleted(err)
	}
	names, err := e.dir.Names()
	for _, name := range names {
		text, marks := strings.CutPrefix(name, sizeMark)
		if size, err := strconv.ParseInt(text, 10, 64); marks && err == nil {
			if largest = max(largest, size); size < e.Capacity {
				_ = e.dir.Unlink(name)
			}
		}
	}
	return largest, e.deleted(err)
}

func (e *entry) resize(size int64) error {
	if e.Project != 0 && e.st.Quota != nil {
		if err := e.st.Quota.Limit(e.dir, e.Project, size); err != nil {
			return err
		}
	}
	if err := e.resizeImage(size, false); err != nil || size == e.Capacity {
		return err
	}
	e.Capacity = size
	return e.deleted(e.save())
}
