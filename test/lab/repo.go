//go:build linux

package lab

import (
	"os"
	"path/filepath"
)

// RepoFile returns the full path of a file of the repository that holds the working directory.
func RepoFile(t T, name string) string {
	t.Helper()
	dir, err := os.Getwd()
	check(t, err)
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, name)
		}
	}
	t.Fatalf("cannot find %s: run this from inside Pannier's repository", name)
	return ""
}

// ReadRepoFile returns the text of a file of the repository.
func ReadRepoFile(t T, name string) string {
	t.Helper()
	text, err := os.ReadFile(RepoFile(t, name))
	check(t, err)
	return string(text)
}
