package share

import (
	"errors"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// outside opens a folder of the share that is not Pannier's.
func (st *store) outside(subDir string) (tree.Dir, error) {
	if err := layout.CheckSubDir(subDir, st.Remote != nil); err != nil {
		return tree.Dir{}, err
	}
	dir, err := freshSub(st.root, st.inShare(subDir))
	if missing(err) {
		return dir, layout.ErrNoSubDir(st.Address, subDir)
	}
	return dir, err
}

// makeSubDir makes a missing folder under another name and renames it, so that a crash cannot leave it there
// without its owner and mode.
func (st *store) makeSubDir(subDir string, values config.Values, prepare func(tree.Dir) error) error {
	there, err := st.outside(subDir)
	if err == nil {
		there.Close()
	}
	if !errors.Is(err, volume.NotFound) {
		return err
	}
	parentPath, name := path.Split(st.inShare(subDir))
	temp := ".pannier-" + volume.Digest(name)
	if err := st.makeOutside(parentPath + temp); err != nil {
		return err
	}
	parent, err := st.sub(st.root, parentPath)
	if err != nil {
		return err
	}
	defer parent.Close()
	dir, err := parent.Sub(temp)
	if err == nil {
		defer dir.Close()
		if err = prepare(dir); err == nil {
			err = st.setOwner(dir, values, 0o777)
		}
	}
	if err == nil {
		if err = parent.Rename(temp, parent, name); errors.Is(err, unix.ENOTDIR) {
			err = errThroughLink(subDir)
		}
	}
	if err == nil {
		return nil
	}
	_ = parent.Rmdir(temp)
	if there, otherErr := st.outside(subDir); otherErr == nil { // another controller was quicker
		there.Close()
		return nil
	}
	return err
}

func errThroughLink(folder string) error {
	return volume.Invalid.Errorf("%q is, or leads through, a file or a link; give a folder's own path as subDir or in the address", folder)
}

// makeOutside makes a folder below the root, and those above it.
func (st *store) makeOutside(folder string) error {
	dir, err := st.root.Sub(path.Dir(folder))
	if errors.Is(err, fs.ErrNotExist) && path.Dir(folder) != "." {
		if err = st.makeOutside(path.Dir(folder)); err == nil {
			dir, err = st.sub(st.root, path.Dir(folder))
		}
	}
	if errors.Is(err, unix.ENOTDIR) {
		return errThroughLink(path.Dir(folder))
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	return unlessExists(dir.Mkdir(path.Base(folder), 0o755))
}
