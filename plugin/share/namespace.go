package share

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// namespaceMark starts the name of the empty file that says which Nomad namespace a volume belongs to.
const namespaceMark = "namespace."

func (e *entry) namespaces() ([]string, error) {
	names, err := e.dir.Names()
	var namespaces []string
	for _, name := range names {
		if escaped, ok := strings.CutPrefix(name, namespaceMark); ok {
			namespace, _ := url.QueryUnescape(escaped)
			namespaces = append(namespaces, namespace)
		}
	}
	return namespaces, e.deleted(err)
}

// claimNamespace gives the volume to the first namespace that mounts it. A create does not say its namespace, so
// two that use one name may have been given the same volume. Each writes its mark first and looks second, so of two
// that race at least one sees the other.
func (e *entry) claimNamespace(namespace string) error {
	marking := e.st.markFirst(e.dir, markOf(namespace))
	owners, err := e.namespaces()
	if err != nil {
		return err
	}
	marked := slices.Contains(owners, namespace)
	for _, other := range owners {
		if other == namespace {
			continue
		}
		later := marking == nil
		if marked && !later {
			// One of the two marks is that of a refused claim, which is still under way or was cut short.
			order, err := e.compareMarks(namespace, other)
			if err != nil {
				return err
			}
			if later = order > 0; order < 0 {
				continue
			}
		}
		if later {
			_ = e.dir.Unlink(markOf(namespace))
		}
		return volume.OtherNamespace(e.String(), other, namespace)
	}
	switch {
	case marked:
		return nil
	case unlessExists(marking) == nil:
		return volume.Unreachable.Errorf("another node has just withdrawn its claim to %s; try again", e)
	}
	return e.deleted(marking)
}

func markOf(namespace string) string { return namespaceMark + url.QueryEscape(namespace) }

// compareMarks is negative if own's mark is the older by the server's clock, or the only one left.
func (e *entry) compareMarks(own, other string) (int, error) {
	theirs, err := e.dir.Stat(markOf(other))
	if missing(err) {
		return -1, nil
	} else if err != nil {
		return 0, err
	}
	ours, err := e.dir.Stat(markOf(own))
	if missing(err) {
		return 1, nil
	}
	return cmp.Compare(ours.Ctim.Nano(), theirs.Ctim.Nano()), err
}
