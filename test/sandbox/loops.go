//go:build linux

package sandbox

import (
	"os"
	"path/filepath"
	"strings"
)

// Loops lists the loop devices whose file's path starts with prefix. The machine's others belong to other tests.
func Loops(prefix string) (devices []string) {
	paths, _ := filepath.Glob("/sys/block/loop*/loop/backing_file") // the pattern is sound
	for _, path := range paths {
		if file, err := os.ReadFile(path); err == nil && strings.HasPrefix(string(file), prefix) {
			devices = append(devices, "/dev/"+strings.Split(path, "/")[3])
		}
	}
	return devices
}
