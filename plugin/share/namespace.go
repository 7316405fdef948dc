package share

import (
	"net/url"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// namespaceMark starts the name of an empty file that says which Nomad namespace a volume belongs to. An @ and the
// node follow, so that a node which withdraws its claim takes no other node's with it.
const namespaceMark = "namespace."

// claim is one such file.
type claim struct{ file, namespace string }

func (e *entry) claims() ([]claim, error) {
	names, err := e.dir.Names()
	var claims []claim
	for _, name := range names {
		if rest, ok := strings.CutPrefix(name, namespaceMark); ok {
			escaped, _, _ := strings.Cut(rest, "@")
			namespace, _ := url.QueryUnescape(escaped)
			claims = append(claims, claim{name, namespace})
		}
	}
	return claims, e.deleted(err)
}

// claimNamespace gives the volume to the first namespace that mounts it. A create does not say its namespace, so
// two that use one name may have been given the same volume. Each writes its mark first and looks second, so of two
// that race at least one sees the other.
func (e *entry) claimNamespace(namespace string) error {
	own := namespaceMark + url.QueryEscape(namespace) + "@" + e.st.d.Holder()
	marking := e.st.markFirst(e.dir, own)
	claims, err := e.claims()
	if err != nil {
		return err
	}
	isRival := func(c claim) bool { return c.namespace != namespace }
	if slices.ContainsFunc(claims, isRival) {
		// Some marks are those of refused claims, which are still under way or were cut short.
		if claims, err = e.oldest(claims); err != nil {
			return err
		}
	}
	switch rival := slices.IndexFunc(claims, isRival); {
	case rival >= 0:
		if marking == nil {
			_ = e.dir.Unlink(own)
		}
		return volume.OtherNamespace(e.String(), claims[rival].namespace, namespace)
	case len(claims) > 0:
		return nil
	case unlessExists(marking) == nil:
		return volume.Unreachable.Errorf("another node has just withdrawn its claim to %s; try again", e)
	}
	return e.deleted(marking)
}

// oldest returns the claims that came first by the server's clock, which may not tell two apart.
func (e *entry) oldest(claims []claim) (first []claim, err error) {
	var at int64
	for _, c := range claims {
		info, err := e.dir.Stat(c.file)
		switch made := info.Ctim.Nano(); {
		case missing(err):
		case err != nil:
			return nil, err
		case len(first) == 0 || made < at:
			first, at = []claim{c}, made
		case made == at:
			first = append(first, c)
		}
	}
	return first, nil
}
