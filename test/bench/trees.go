//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// entry is a file of a tree. Its contents follow from its seed and do not compress.
type entry struct {
	path string
	size int64
	seed int
	// sameAs is the path of an earlier entry that this is a hard link to.
	sameAs string
}

var shapes = map[string]func(files int, big int64) []entry{
	"standard": standardTree,
	"flat":     flatTree,
	"source":   sourceTree,
	"linked":   linkedTree,
}

func smallAndBig(files int, big int64, path func(i int) string) []entry {
	var tree []entry
	for i := range files {
		tree = append(tree, entry{path: path(i), size: 4 << 10, seed: i})
	}
	if big > 0 {
		tree = append(tree, entry{path: "big", size: big, seed: files})
	}
	return tree
}

// standardTree has files of 4 KiB, a hundred to a folder, and one big file.
func standardTree(files int, big int64) []entry {
	return smallAndBig(files, big, func(i int) string { return fmt.Sprintf("d%d/f%d", i/100, i) })
}

// flatTree is standardTree in one folder.
func flatTree(files int, big int64) []entry {
	return smallAndBig(files, big, func(i int) string { return fmt.Sprint("f", i) })
}

// sourceTree is like a checkout: uneven folders many levels deep, and sizes from nothing to 256 KiB.
func sourceTree(files int, _ int64) []entry {
	random := rand.New(rand.NewPCG(1, 1))
	dirs := []string{"."}
	var tree []entry
	for i := range files {
		dir := dirs[random.IntN(len(dirs))]
		if random.IntN(8) == 0 {
			dir = filepath.Join(dir, fmt.Sprint("d", i))
			dirs = append(dirs, dir)
		}
		size := random.Int64N(1 << (8 + random.IntN(11)))
		tree = append(tree, entry{path: filepath.Join(dir, fmt.Sprint("f", i)), size: size, seed: i})
	}
	return tree
}

// linkedTree is like two backups that share every file.
func linkedTree(files int, _ int64) []entry {
	tree := standardTree(files/2, 0)
	for _, e := range tree {
		tree = append(tree, entry{filepath.Join("again", e.path), e.size, e.seed, e.path})
	}
	return tree
}

func totalSize(tree []entry) (total int64) {
	for _, e := range tree {
		if e.sameAs == "" {
			total += e.size
		}
	}
	return total
}

func (e entry) contents() io.Reader {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], uint64(e.seed))
	return io.LimitReader(rand.NewChaCha8(seed), e.size)
}

func writeTree(dir string, tree []entry) error {
	for _, e := range tree {
		if err := e.write(dir); err != nil {
			return err
		}
	}
	return nil
}

func (e entry) write(dir string) error {
	path := filepath.Join(dir, e.path)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if e.sameAs != "" {
		return os.Link(filepath.Join(dir, e.sameAs), path)
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	if _, err := io.Copy(f, e.contents()); err != nil {
		_ = f.Close()
		return err
	}
	return f.Close()
}

// verifyTree checks that dir holds the tree's files and no others, byte for byte.
func verifyTree(dir string, tree []entry) error {
	found := 0
	if err := filepath.WalkDir(dir, func(_ string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			found++
		}
		return err
	}); err != nil {
		return err
	}
	if found != len(tree) {
		return fmt.Errorf("the copy has %d files instead of %d", found, len(tree))
	}
	unix.Sync()
	got, want := make([]byte, 1<<20), make([]byte, 1<<20)
	for _, e := range tree {
		if err := e.verify(dir, got, want); err != nil {
			return err
		}
	}
	return nil
}

func (e entry) verify(dir string, got, want []byte) error {
	f, err := os.Open(filepath.Join(dir, e.path))
	if err != nil {
		return err
	}
	defer f.Close()
	for contents := e.contents(); ; {
		n, _ := io.ReadFull(f, got)
		m, _ := io.ReadFull(contents, want)
		if !bytes.Equal(got[:n], want[:m]) {
			return fmt.Errorf("the copy of %s differs", e.path)
		}
		if n < len(got) {
			// Later rounds must not find memory fuller than earlier ones did.
			return unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)
		}
	}
}
