package windows

import "golang.org/x/sys/unix"

// room lets the node's tests run on Linux, where a remote is a local path.
func room(folder remote) (size, free, usable uint64, err error) {
	var info unix.Statfs_t
	err = unix.Statfs(folder.String(), &info)
	return info.Blocks * uint64(info.Frsize), info.Bfree * uint64(info.Frsize), info.Bavail * uint64(info.Frsize), err
}
