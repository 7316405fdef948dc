package layout

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// HoldKind is what a hold is for.
type HoldKind string

// The kinds of hold.
const (
	Reading     HoldKind = "r"
	Writing     HoldKind = "w" // beside other nodes that write
	WritingOnly HoldKind = "x" // as the only node that writes
	Copying     HoldKind = "c"
)

// Hold is an empty file in holds/, named <node>@<holder>.<mount>.<kind><seconds of silence allowed>.
type Hold struct {
	Node    string
	Holder  string
	Mount   string
	Kind    HoldKind
	Silence time.Duration
}

var holdPattern = regexp.MustCompile(`^([^@]*)@([0-9a-f]{16})\.([0-9a-f]{12})\.([rwxc])([0-9]{1,9})$`)

// Holder is one plugin during one boot of one machine. Its heartbeat is the time of the file nodes/<Holder>.
type Holder string

// NewHolder makes a holder from what tells boots apart, and from a secret that the plugin keeps.
func NewHolder(boot, secret string) Holder {
	return Holder(volume.Digest(boot)[:8] + volume.Digest(secret)[:8])
}

// Boot is the part that all plugins of a machine share until it starts again.
func (h Holder) Boot() string { return string(h[:8]) }

// MountDigest stands for a target in the names of holds.
func (h Holder) MountDigest(target string) string { return volume.Digest(h.Boot(), target)[:12] }

// Hold returns the holder's hold for a target.
func (h Holder) Hold(node, target string, kind HoldKind, silence time.Duration) Hold {
	return Hold{ShortNode(node), string(h), h.MountDigest(target), kind, (silence + time.Second - 1).Truncate(time.Second)}
}

// BeatEvery is the time between the heartbeats of a node that may be silent for so long.
func BeatEvery(silence time.Duration) time.Duration { return min(silence/12, 5*time.Second) }

// ShortNode cuts a node ID so that, escaped, it fits in a file's name.
func ShortNode(node string) string { return node[:min(len(node), 64)] }

func (h Hold) String() string {
	return fmt.Sprintf("%s@%s.%s.%s%d", url.QueryEscape(h.Node), h.Holder, h.Mount, h.Kind, h.Silence/time.Second)
}

// ParseHold reads a hold's name.
func ParseHold(name string) (Hold, bool) {
	m := holdPattern.FindStringSubmatch(name)
	if m == nil {
		return Hold{}, false
	}
	node, err := url.QueryUnescape(m[1])
	seconds, _ := strconv.Atoi(m[5])
	return Hold{node, m[2], m[3], HoldKind(m[4]), time.Duration(seconds) * time.Second}, err == nil
}

// ParseHolds returns the holds among the names in holds/.
func ParseHolds(names []string) (all []Hold) {
	for _, name := range names {
		if h, ok := ParseHold(name); ok {
			all = append(all, h)
		}
	}
	return all
}

// Writes reports whether the hold is a writer's.
func (h Hold) Writes() bool { return h.Kind == Writing || h.Kind == WritingOnly }

// Excludes reports whether the two holds cannot stand together.
func (h Hold) Excludes(other Hold) bool {
	return h.Holder != other.Holder && h.Writes() && other.Writes() && (h.Kind == WritingOnly || other.Kind == WritingOnly)
}

// CheckSoleMount refuses a volume that allows one writing mount, if h's holder has another among all.
func (h Hold) CheckSoleMount(what string, all []Hold) error {
	if slices.ContainsFunc(all, func(o Hold) bool { return o.Holder == h.Holder && o.Mount != h.Mount && o.Writes() }) {
		return volume.Refused.Errorf("%s allows one writing mount, and this node has one; unpublish that first", what)
	}
	return nil
}

// ErrSealed says that holds/ is gone, which is a delete's first step.
func ErrSealed(what string) error {
	return volume.NotFound.Errorf("%s is being deleted; to keep it, repeat the delete and then run `pannier trash restore`", what)
}
