package nomad

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// callBase starts the paths in Nomad's calls, unless a job sets stage_publish_base_dir.
const callBase = "/local/csi"

var (
	hostSocket = regexp.MustCompile(`^(/.*/csi)/plugins/[0-9a-f-]{36}/csi\.sock$`)
	// Before 1.8 there is no namespace in the path.
	stagingPath = regexp.MustCompile(`/staging/([^/]+)/[^/]+/r[ow]-(?:file-system|block-device)-[a-z-]+$`)
)

// hostBase works out Nomad's staging folder from a socket in Nomad's data folder, which is what raw_exec gives.
func hostBase(socket, mode, pluginID string) (string, error) {
	m := hostSocket.FindStringSubmatch(socket)
	if m == nil {
		return "", nil
	}
	if pluginID == "" {
		return "", volume.Invalid.Errorf("--plugin-id is needed under raw_exec, to find Nomad's folders; pass the id of the job's csi_plugin block")
	}
	base := filepath.Join(m[1], mode, pluginID)
	if _, err := os.Stat(base); err != nil {
		return "", volume.Invalid.Errorf("%s does not exist, so --mode and --plugin-id are not the type and id of the job's csi_plugin block; make them the same", base)
	}
	return base, nil
}

// HostPath turns a path in a call into the path at which this process finds it.
func (t *Task) HostPath(path string) string {
	if rest, ok := strings.CutPrefix(path, callBase+"/"); ok && t.hostBase != "" {
		return filepath.Join(t.hostBase, rest)
	}
	return path
}

// Namespace returns the Nomad namespace that a staging path belongs to, if it says.
func (*Task) Namespace(staging string) string {
	if m := stagingPath.FindStringSubmatch(staging); m != nil {
		return m[1]
	}
	return ""
}

// Disposable reports whether Nomad removes path, and all in it, when the task or its allocation ends.
func Disposable(path string) bool {
	path = realPath(path)
	for _, name := range []string{"NOMAD_ALLOC_DIR", "NOMAD_TASK_DIR", "NOMAD_SECRETS_DIR"} {
		dir := os.Getenv(name)
		if above := filepath.Dir(dir); name == "NOMAD_ALLOC_DIR" && filepath.Base(above) == os.Getenv("NOMAD_ALLOC_ID") {
			dir = above // with no container, the task's working folder lies beside the others
		}
		if dir != "" && strings.HasPrefix(path+"/", realPath(dir)+"/") {
			return true
		}
	}
	return false
}

// realPath resolves the links in as much of path as exists.
func realPath(path string) string {
	path, _ = filepath.Abs(path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil || path == filepath.Dir(path) {
		return resolved
	}
	return filepath.Join(realPath(filepath.Dir(path)), filepath.Base(path))
}
