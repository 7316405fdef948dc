package volume

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"
)

// ID names a volume or a snapshot, and is all that is needed to find it:
//
//	p1:<v or s>:<key>:<generation>:<store identity>:<store name, or @ and an address>
type ID struct {
	Snapshot   bool
	Key        string // made from the name
	Generation string // random, so that a late call cannot hit a successor of the same name
	StoreID    string // tells the store from an empty mount point, or from another node's store of the same name
	Store      string
}

const (
	idPrefix = "p1:"
	// MaxName is the longest name, in bytes, of a volume or a snapshot.
	MaxName = 1024
	// MaxID is the longest ID, in bytes.
	MaxID = 2048

	// KeyPattern and TokenPattern are regular expressions for what Key and Token return.
	KeyPattern   = `[a-z0-9-]{1,24}-[0-9a-f]{20}`
	TokenPattern = `[0-9a-f]{12}`
)

var (
	idPattern  = regexp.MustCompile(`^p1:([vs]):([a-z0-9-]+):([0-9a-f]+):([0-9a-f]+):([^\x00-\x1f]+)$`)
	ourPattern = regexp.MustCompile(`^p[0-9]+:[vs]:`)
)

// Ours reports whether text claims to be an ID that some version of Pannier made.
func Ours(text string) bool { return strings.HasPrefix(text, idPrefix) || ourPattern.MatchString(text) }

// ParseID reads an ID. No field but Store can hold a dot or a slash, so the others are safe in a path.
func ParseID(text string) (ID, error) {
	if Ours(text) && !strings.HasPrefix(text, idPrefix) {
		return ID{}, Refused.Errorf("ID %.200q was made by a newer Pannier; upgrade this plugin", text)
	}
	var m []string
	if len(text) <= MaxID {
		m = idPattern.FindStringSubmatch(text)
	}
	if m == nil || len(m[2]) > 45 || len(m[3]) != 12 || len(m[4]) != 12 {
		return ID{}, Invalid.Errorf("ID %.200q is not of the form p1:<v or s>:<key>:<generation>:<store identity>:<store>; "+
			"copy the whole ID from `nomad volume status -verbose` or `pannier status --json`", text)
	}
	return ID{Snapshot: m[1] == "s", Key: m[2], Generation: m[3], StoreID: m[4], Store: m[5]}, nil
}

func (id ID) String() string {
	kind := "v:"
	if id.Snapshot {
		kind = "s:"
	}
	return idPrefix + kind + id.Key + ":" + id.Generation + ":" + id.StoreID + ":" + id.Store
}

// Noun is "volume" or "snapshot".
func (id ID) Noun() string {
	if id.Snapshot {
		return "snapshot"
	}
	return "volume"
}

// Key turns a name into a folder name that people can read and that no other name shares, even on a server that
// ignores case.
func Key(name string) string {
	slug := strings.Join(strings.FieldsFunc(strings.ToLower(name), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9')
	}), "-")
	slug = strings.TrimRight(slug[:min(len(slug), 24)], "-")
	if slug == "" {
		slug = "x"
	}
	return slug + "-" + Digest(name)
}

// Digest is 80 bits of a hash of the parts, as hexadecimal digits.
func Digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:10])
}

// Token returns 48 random bits as hexadecimal digits.
func Token() string {
	var b [6]byte
	_, _ = rand.Read(b[:]) // documented never to fail
	return hex.EncodeToString(b[:])
}
