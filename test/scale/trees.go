//go:build linux

package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/disk"
	"github.com/pannier-csi/pannier/plugin/tree"
)

var block = bytes.Repeat([]byte("pannier\n"), 512)

func (r *run) manyFiles() {
	r.contents("Files of 4 KiB in a local volume, a hundred to a folder", r.files, true, func(dir string, count int) { fill(dir, count, 100) })
}

func (r *run) wideTree() {
	r.contents("Files of 4 KiB in one folder of a local volume", r.files, true, func(dir string, count int) { fill(dir, count, count) })
}

func (r *run) deepTree() {
	r.contents("Levels of folders in a local volume, each with a file", r.depth, false, nest)
}

func (r *run) sparseFile() {
	r.contents("GiB of a sparse file in a local volume, with 4 KiB in every 64 MiB", r.gib, false, scatter)
}

func (r *run) sparseDisks() {
	for _, fs := range []string{"ext4", "xfs"} {
		r.twice("GiB of an image volume, with 100 files on "+fs, image, r.gib, func(p *plugin, size int) {
			p.parameters = map[string]string{disk.KeyFSType.Name: fs}
			p.life(int64(size)*gib, false, func(dir string) { fill(dir, 100, 100) })
		})
	}
}

func (r *run) contents(title string, size int, beside bool, write func(dir string, size int)) {
	r.twice(title, local, size, func(p *plugin, size int) { p.life(gib, beside, func(dir string) { write(dir, size) }) })
}

// life takes one volume, which write fills, from its creation to its purge.
// With beside it also times the usual tools on the same files.
func (p *plugin) life(capacity int64, beside bool, write func(dir string)) {
	var v, clone *volume
	p.once("create", func() { v = p.create("source", capacity, "") })
	v.prepare()
	v.stage()
	p.once("first publish", v.publish)
	write(v.Target)
	files := p.count(v.Target)
	p.repeat("stats", p.rounds, v.stats)
	p.once("unpublish", v.unpublish)
	p.once("publish", v.publish)
	p.once("snapshot", func() { v.snapshot() })
	p.once("clone", func() { clone = v.clone() })
	p.once("expand", v.expand)
	if p.parameters[disk.KeyFSType.Name] == "xfs" { // growing ext4 takes CAP_SYS_RESOURCE, which a host may lack
		p.once("expand, on the node", v.growFileSystem)
	}
	if beside {
		p.once("cp -a, for reference", func() { check(exec.CommandContext(p.ctx, "cp", "-a", v.Target, p.path("copy")).Run()) })
		p.once("rm -r, for reference", func() { check(exec.CommandContext(p.ctx, "rm", "-r", p.path("copy")).Run()) })
	}
	v.unpublish()
	clone.prepare()
	clone.stage()
	clone.publish()
	expect("files in the clone", p.count(clone.Target), files)
	clone.unpublish()
	p.once("delete", v.delete)
	p.once("trash restore", func() { p.trash("restore", v.Name) })
	v.delete()
	p.once("trash purge", func() { p.trash("purge", v.Name) })
	expect("items in the trash", p.trashed(), 0)
}

func (p *plugin) count(path string) int {
	dir := must(tree.Open(path))
	defer dir.Close()
	return int(must(tree.Measure(p.ctx, dir, nil)).Files)
}

func fill(dir string, count, perFolder int) {
	for i := range count {
		folder := filepath.Join(dir, fmt.Sprint("d", i/perFolder))
		if i%perFolder == 0 {
			check(os.Mkdir(folder, 0o755))
		}
		check(os.WriteFile(filepath.Join(folder, fmt.Sprint("f", i)), block, 0o600))
	}
}

// nest goes by handles, since the paths get longer than the kernel takes.
func nest(path string, depth int) {
	dir := must(tree.Open(path))
	defer func() { dir.Close() }()
	for range depth {
		f := must(dir.OpenFile("file", unix.O_WRONLY|unix.O_CREAT, 0o600))
		must(f.Write(block))
		check(f.Close())
		below := must(dir.MkdirOpen("below", 0o755))
		dir.Close()
		dir = below
	}
}

func scatter(dir string, size int) {
	f := must(os.Create(filepath.Join(dir, "sparse")))
	defer f.Close()
	check(f.Truncate(int64(size) * gib))
	for at := int64(0); at < int64(size)*gib; at += 64 << 20 {
		must(f.WriteAt(block, at))
	}
}
