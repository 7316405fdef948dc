package windows

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// remote is a path on a server, as //server/share/folder.
type remote string

// remoteOf reads a checked source.
func remoteOf(source string) (remote, error) {
	host, rest, _ := strings.Cut(strings.TrimPrefix(source, "//"), "/")
	if strings.Contains(host, ":") { // a UNC path cannot hold an IPv6 address as it is
		host = strings.NewReplacer(":", "-", "%", "s").Replace(host) + ".ipv6-literal.net"
	}
	if err := checkNames(rest); err != nil {
		return "", volume.Invalid.Errorf(`key "source": %w`, err)
	}
	return remote("//" + host + "/" + rest), nil
}

// checkNames refuses the names that Windows would read as another folder's, as a stream or as a pattern.
func checkNames(folder string) error {
	for name := range strings.SplitSeq(folder, "/") {
		if strings.ContainsAny(name, `<>:"|?*`) || strings.TrimRight(name, ". ") != name {
			return volume.Invalid.Errorf(`Windows cannot name the folder %.80q, which ends in a dot or a space or holds one of <>:"|?*; rename it`, name)
		}
	}
	return nil
}

// windowsFolder reads a subDir as Windows will, for which a backslash parts folders too.
func windowsFolder(subDir string) (string, error) {
	folder := strings.TrimPrefix(path.Clean("/"+strings.ReplaceAll(subDir, `\`, "/")), "/")
	return folder, checkNames(folder)
}

// linkTarget returns the place on a server that a link leads to, or nothing.
func linkTarget(link string) remote {
	text, _ := os.Readlink(link)
	text = strings.ReplaceAll(text, `\`, "/")
	for _, long := range []string{"//?/UNC/", "//?///"} {
		if rest, found := strings.CutPrefix(text, long); found {
			text = "//" + rest
		}
	}
	if text = strings.TrimRight(text, "/"); !strings.HasPrefix(text, "//") || strings.HasPrefix(text, "//?/") || strings.Count(text, "/") < 3 {
		return ""
	}
	return remote(text)
}

func (r remote) join(names ...string) remote {
	return remote(strings.Join(slices.Concat([]string{string(r)}, slices.DeleteFunc(names, func(name string) bool { return name == "" })), "/"))
}

// upTo returns the first names of the path, in the one spelling that Windows' disregard of case allows.
func (r remote) upTo(names int) string {
	all := strings.Split(strings.ToLower(strings.TrimPrefix(string(r), "//")), "/")
	return strings.Join(all[:min(names, len(all))], "/")
}

func (r remote) server() string { return r.upTo(1) }

// root is the share itself. Only roots are mapped, since Windows refuses mappings that overlap.
func (r remote) root() remote { return remote("//" + r.upTo(2)) }

// String returns the path as the host takes it.
func (r remote) String() string { return filepath.FromSlash(string(r)) }

// reachable reports whether this process can open the folder now.
func (r remote) reachable() bool {
	_, err := os.Stat((r + "/").String())
	return err == nil
}
