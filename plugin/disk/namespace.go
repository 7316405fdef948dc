package disk

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// namespaceAttribute of a file system's root holds a digest of its volume's ID, so that a copy starts afresh, and the
// Nomad namespace that wrote to it first. Tasks can neither see nor change it.
const namespaceAttribute = "trusted.pannier.namespace"

// checkNamespace does for an attached disk, whose node cannot reach its record, what a folder store does for the others.
func (p *publication) checkNamespace(m mounted, readOnly bool) error {
	namespace := p.opts.Orchestrator.Namespace(p.req.Staging)
	if namespace == "" || len(p.req.Attachment) == 0 || p.req.Values.Bool(layout.KeyAnyNamespace) {
		return nil
	}
	return m.ioctl(func(fd uintptr) error {
		prefix, value := volume.Digest(p.req.ID)+" ", make([]byte, 256)
		length, _ := unix.Fgetxattr(int(fd), namespaceAttribute, value)
		switch owner, owned := strings.CutPrefix(string(value[:max(length, 0)]), prefix); {
		case owned && owner != namespace:
			return volume.OtherNamespace("the disk", owner, namespace)
		case !owned && !readOnly:
			_ = unix.Fsetxattr(int(fd), namespaceAttribute, []byte(prefix+namespace), 0) // a full disk must still mount
		}
		return nil
	})
}
