package windows

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Everything in this file waits for a server.

func registeredFolder(subDir string) (string, error) {
	folder, err := windowsFolder(subDir)
	if err != nil {
		return "", volume.Invalid.Errorf(`key "subDir": %w`, err)
	}
	return folder, layout.CheckSubDir(folder, true)
}

// blind reports whether the host has a share that this process cannot open.
func (n *Node) blind(source remote) bool { return n.Host.Contained() && !source.root().reachable() }

// folder finds what a pod is to see.
func (n *Node) folder(o order) (remote, error) {
	blind := n.blind(o.source)
	switch {
	case blind && (o.subject.Ours || o.subject.OldName != ""):
		return "", volume.Unreachable.Errorf("the plugin's container cannot open %s, so it can neither find the volume nor keep it from being deleted; "+
			"check that the server is up, or run the plugin with --host-process", o.source.root())
	case blind:
		return o.source.join(o.subDir), nil // the host will say whether the link leads anywhere
	case o.subject.Ours:
		e, err := openEntry(o.source, o.subject.Entry)
		if err != nil {
			return "", err
		}
		return e.data()
	case o.subject.OldName == "":
		return outside(o.source, o.subDir)
	}
	for _, name := range layout.OldFolders(o.subject.OldName, true) {
		if folder, err := outside(o.source, name); err == nil || errors.Is(err, volume.Unreachable) {
			return folder, err
		}
	}
	return "", n.finder.UnknownID(o.subject.OldName)
}

// outside finds a folder of the share that is not Pannier's.
func outside(source remote, subDir string) (remote, error) {
	name, err := registeredFolder(subDir)
	if err != nil {
		return "", err
	}
	folder, err := descend(source, name)
	if errors.Is(err, fs.ErrNotExist) {
		return "", layout.ErrNoSubDir(source.String(), subDir)
	}
	return folder, err
}

// descend checks that each name on the way to a folder is a folder, and not a link or a junction.
func descend(from remote, path string) (remote, error) {
	if _, err := os.Stat((from + "/").String()); err != nil {
		return "", onServer(from, err)
	}
	for _, name := range strings.FieldsFunc(path, func(r rune) bool { return r == '/' }) {
		from = from.join(name)
		info, err := os.Lstat(from.String())
		if err != nil {
			return "", onServer(from, err)
		}
		if info.Mode().Type() != fs.ModeDir {
			return "", fs.ErrNotExist
		}
	}
	return from, nil
}

// onServer gives a kind to an error from a file's server. Windows says "not found" of a server that is away, too.
func onServer(file remote, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrPermission):
		return volume.Refused.Errorf("%w; the account must be allowed to write there", err)
	case (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist)) && file.root().reachable():
		return err
	}
	return volume.Unreachable.Errorf("the store is unreachable or failing: %v; check its server and the network", err)
}

func readRecord(file remote) ([]byte, error) {
	f, err := os.Open(file.String())
	if err != nil {
		return nil, onServer(file, err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, layout.MaxRecord))
	return data, onServer(file, err)
}

// identify returns the identity of the source's store, or nothing if it has none.
func identify(source remote) (string, error) {
	data, err := readRecord(source.join(layout.BaseFolder, layout.StoreFile))
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0 {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	return layout.StoreIdentity(data)
}

// entry is a volume's folder in a store.
type entry struct {
	layout.Meta
	source, dir remote
}

func (e entry) String() string { return `volume "` + e.Name + `"` }

func openEntry(source remote, id volume.ID) (entry, error) {
	found, err := identify(source)
	if err != nil {
		return entry{}, err
	}
	if found != id.StoreID {
		return entry{}, layout.ErrOtherStore(source.String(), id)
	}
	dir, err := descend(source, layout.BaseFolder+"/"+layout.EntryPath(id))
	if errors.Is(err, fs.ErrNotExist) {
		return entry{}, layout.NotFound(id)
	}
	if err != nil {
		return entry{}, err
	}
	data, err := readRecord(dir.join(layout.MetaFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return entry{}, err
	}
	meta, _ := layout.ReadMeta(id, data)
	return entry{meta, source, dir}, nil
}

func (e entry) data() (remote, error) {
	if e.Parameters.Has(layout.KeySubDir) {
		return outside(e.source, e.Parameters.Text(layout.KeySubDir))
	}
	folder, err := descend(e.dir, layout.DataDir)
	if errors.Is(err, fs.ErrNotExist) {
		return "", layout.ErrNoData(e.dir.join(layout.DataDir).String(), e.String())
	}
	return folder, err
}

// registeredEntry makes a place for the hold of a registered folder's one writer, where a Linux node looks for it.
func registeredEntry(o order) (entry, error) {
	e := entry{layout.Meta{Name: o.ID}, o.source, o.source.join(layout.BaseFolder, layout.EntryPath(o.subject.Entry))}
	if err := establish(o.source); err != nil {
		return e, err
	}
	return e, onServer(e.dir, os.MkdirAll(e.dir.join(layout.HoldsDir).String(), 0o700))
}

// establish makes the store if there is none.
func establish(source remote) error {
	base := source.join(layout.BaseFolder)
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		names, listErr := listNames(base)
		if found, err := identify(source); err != nil || found != "" {
			return err
		}
		if errors.Is(listErr, fs.ErrNotExist) {
			listErr = onServer(base, os.MkdirAll(base.String(), 0o755))
		}
		if err := errors.Join(listErr, layout.CheckVacant(source.String(), layout.BaseFolder+"/", names)); err != nil {
			return err
		}
		if err := createStoreFile(base.join(layout.StoreFile)); !errors.Is(err, fs.ErrExist) {
			return err
		}
		if time.Since(start) > layout.FoundingTime {
			// Its client may be showing this node an old, empty file, so that is for a Linux plugin to replace.
			return volume.Unreachable.Errorf("%s is empty, since a plugin is making the store or died doing so; try again, or remove that file", base.join(layout.StoreFile))
		}
	}
}

func createStoreFile(file remote) error {
	f, err := os.OpenFile(file.String(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return onServer(file, err)
	}
	return onServer(file, errors.Join(json.NewEncoder(f).Encode(layout.NewStoreRecord()), f.Sync(), f.Close()))
}

func listNames(dir remote) (names []string, err error) {
	entries, err := os.ReadDir(dir.String())
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, onServer(dir, err)
}
