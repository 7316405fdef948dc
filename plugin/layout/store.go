// Package layout is what every node must agree on, whatever system it runs: the names and records in a store, the
// rules of holds, the common keys, and the way from a volume's ID and keys to its store. It touches no storage.
package layout

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// The names in a store.
const (
	// BaseFolder keeps a store apart from all else on a share, whose owner may well have a "work" or a "trash".
	BaseFolder    = "pannier"
	StoreFile     = "store.json"
	VolumesDir    = "volumes"
	SnapshotsDir  = "snapshots"
	RegisteredDir = "registered"
	WorkDir       = "work"
	TrashDir      = "trash"
	NodesDir      = "nodes"

	MetaFile = "meta.json"
	HoldsDir = "holds"
	DataDir  = "data"
)

const (
	// Format is the version of this layout.
	Format = 1
	// MaxRecord is the most bytes that are read of a record.
	MaxRecord = 64 << 10
	// RegisteredGeneration marks the stand-in entry that keeps a registered folder's holds, in registered/.
	RegisteredGeneration = "000000000000"
	// FoundingTime is how long store.json may be empty before the plugin that made it is taken to have died.
	FoundingTime = 3 * time.Second
)

var (
	storeDirs = []string{VolumesDir, SnapshotsDir, RegisteredDir, WorkDir, TrashDir, NodesDir}
	// TokenPattern matches a generation, or a store's identity.
	TokenPattern = regexp.MustCompile(`^` + volume.TokenPattern + `$`)
)

// StoreRecord is store.json.
type StoreRecord struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
}

// NewStoreRecord returns the record of a store that is being made.
func NewStoreRecord() StoreRecord { return StoreRecord{Format, volume.Token()} }

// StoreIdentity reads store.json.
func StoreIdentity(data []byte) (string, error) {
	var record StoreRecord
	err := json.Unmarshal(data, &record)
	if record.Format > Format {
		return "", volume.Refused.Errorf("its format is %d and this Pannier knows only %d; upgrade the plugin", record.Format, Format)
	}
	if err != nil || record.Format != Format || !TokenPattern.MatchString(record.ID) {
		return "", volume.Refused.Errorf(`its %s is damaged; restore it as {"format":1,"id":"<the fifth field of any of its volumes' IDs>"}`, StoreFile)
	}
	return record.ID, nil
}

// CheckVacant refuses to make a store in the folder base of address, if it has these names in it.
func CheckVacant(address, base string, names []string) error {
	if taken := slices.IndexFunc(names, func(name string) bool { return slices.Contains(storeDirs, name) }); taken >= 0 {
		return volume.Refused.Errorf("%s has a folder %q but no %s, so that folder is not Pannier's to use; give the store an empty folder",
			address, base+names[taken], StoreFile)
	}
	return nil
}

// ErrOtherStore says that the shared store at address is not the one that id was made in.
func ErrOtherStore(address string, id volume.ID) error {
	return volume.Refused.Errorf("%s is not the store that %s %s was made in: its %s is missing or another's; check that the file system is mounted and the address is right",
		address, id.Noun(), id.Key, StoreFile)
}

// Shelf is the folder of all volumes, or of all snapshots.
func Shelf(snapshot bool) string {
	if snapshot {
		return SnapshotsDir
	}
	return VolumesDir
}

// KeyPath is the folder of all generations of a name.
func KeyPath(id volume.ID) string {
	if id.Generation == RegisteredGeneration {
		return RegisteredDir + "/" + id.Key
	}
	return Shelf(id.Snapshot) + "/" + id.Key
}

// EntryPath is the folder with the record, the holds and the data.
func EntryPath(id volume.ID) string { return KeyPath(id) + "/" + id.Generation }

// NotFound says that the store has no such entry.
func NotFound(id volume.ID) error {
	return volume.NotFound.Errorf("%s %s does not exist; if it was deleted, `pannier trash list` may have it", id.Noun(), id.Key)
}

// CheckSubDir refuses a folder that would expose the store's own, and with them every volume. onShare says that
// the store is a share's BaseFolder, and not the top folder itself.
func CheckSubDir(subDir string, onShare bool) error {
	first, _, _ := strings.Cut(strings.ToLower(subDir), "/")
	reserved := []string{BaseFolder}
	if !onShare {
		reserved = append([]string{"", StoreFile}, storeDirs...)
	}
	if slices.Contains(reserved, first) {
		return volume.Invalid.Errorf(`key "subDir": %q is, or holds, the store's own folders; name another folder, or register a Pannier volume by its ID`, "/"+subDir)
	}
	return nil
}

// ErrNoSubDir says that the share at address lacks a registered folder.
func ErrNoSubDir(address, subDir string) error {
	return volume.NotFound.Errorf("%s has no folder %q (links are not followed); make it, or correct subDir", address, subDir)
}

// OldFolders lists the folders in which another plugin may keep the volume of that name.
func OldFolders(name string, onShare bool) []string {
	plain := name != "." && name != ".." && len(name) <= 255 && !strings.ContainsAny(name, "/\\\x00")
	if !plain || CheckSubDir(name, onShare) != nil {
		return nil
	}
	// democratic-csi keeps its volumes in v/, and the others at the top.
	return []string{"v/" + name, name}
}

// ErrNoData says that a volume has lost its data folder.
func ErrNoData(path, what string) error {
	return volume.Refused.Errorf("the folder %s of %s is missing or is a link; put the folder back", path, what)
}
