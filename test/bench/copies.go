//go:build linux

package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/pannier-csi/pannier/test/caller"
)

const cpName = "cp -a"

// copyRun is the rounds on one tree. It deletes nothing until they are over, because ext4 is slow to make
// files just after others were removed, and the next turn would pay for that.
type copyRun struct {
	*bench
	table   *table
	files   []entry
	cleanup []func(context.Context) error
}

func (b *bench) copies(ctx context.Context) error {
	for _, shape := range b.trees {
		files := shapes[shape](b.files, int64(b.bigMiB)<<20)
		r := copyRun{bench: b, files: files}
		r.table = b.newTable("Copies of the %s tree (%d files, %d MiB), until ready", shape, len(files), totalSize(files)>>20)
		if err := r.run(ctx); err != nil {
			return err
		}
		r.table.print(b.out)
	}
	return nil
}

func (r *copyRun) run(ctx context.Context) error {
	var turns []func() error
	for _, p := range r.plugins {
		source, err := p.filled(ctx, func(dir string) error { return writeTree(dir, r.files) })
		if err != nil {
			return err
		}
		r.cleanup = append(r.cleanup, source.delete)
		turns = append(turns, func() error { return r.pluginTurn(ctx, source) })
	}
	if r.withCP {
		room, err := r.plugins[0].filled(ctx, func(dir string) error { return writeTree(filepath.Join(dir, "source"), r.files) })
		if err != nil {
			return err
		}
		r.cleanup = append(r.cleanup, room.delete)
		r.table.columns = append(r.table.columns, cpName)
		turns = append(turns, func() error { return room.use(ctx, func(dir string) error { return r.cpTurn(ctx, dir) }) })
	}
	if err := interleave(r.rounds, turns, func(turn func() error) error { return turn() }); err != nil {
		return err
	}
	for _, undo := range slices.Backward(r.cleanup) {
		if err := undo(ctx); err != nil {
			return err
		}
	}
	return nil
}

// timed runs f on a quiet machine and enters its time in the table. f is about to write the tree.
func (b *bench) timed(ctx context.Context, t *table, row, column string, tree []entry, f func(context.Context) error) error {
	if err := b.settle(ctx); err != nil {
		return err
	}
	if err := touchMemory(2 * totalSize(tree)); err != nil {
		return err
	}
	start := time.Now()
	err := f(ctx)
	t.addTime(row, column, time.Since(start))
	return err
}

func (r *copyRun) pluginTurn(ctx context.Context, source *volume) error {
	p := source.plugin
	if err := p.resetPeakMemory(); err != nil {
		return err
	}
	if p.can[csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT] {
		var id string
		if err := r.timed(ctx, r.table, "snapshot", p.name, r.files, func(ctx context.Context) (err error) {
			id, err = source.snapshot(ctx)
			return err
		}); err != nil {
			return err
		}
		r.cleanup = append(r.cleanup, func(ctx context.Context) error {
			_, err := p.csi.DeleteSnapshot(ctx, &csi.DeleteSnapshotRequest{SnapshotId: id, Secrets: p.secrets})
			return err
		})
		if err := r.createFrom(ctx, p, "restore", caller.Volume{Snapshot: id}); err != nil {
			return err
		}
	}
	if p.can[csi.ControllerServiceCapability_RPC_CLONE_VOLUME] {
		if err := r.createFrom(ctx, p, "clone", caller.Volume{CloneOf: source.ID}); err != nil {
			return err
		}
	}
	peak, err := p.peakMemory()
	r.table.add(row{"peak memory", "MB"}, p.name, float64(peak)/1e6)
	return err
}

func (r *copyRun) createFrom(ctx context.Context, p *plugin, row string, from caller.Volume) error {
	v, err := p.newVolume()
	if err != nil {
		return err
	}
	v.Snapshot, v.CloneOf = from.Snapshot, from.CloneOf
	if err := r.timed(ctx, r.table, row, p.name, r.files, v.create); err != nil {
		return err
	}
	r.cleanup = append(r.cleanup, v.delete)
	return v.use(ctx, func(dir string) error { return verifyTree(dir, r.files) })
}

func (r *copyRun) cpTurn(ctx context.Context, dir string) error {
	to := filepath.Join(dir, newName())
	if err := r.timed(ctx, r.table, "clone", cpName, r.files, func(ctx context.Context) error {
		if out, err := exec.CommandContext(ctx, "cp", "-a", filepath.Join(dir, "source"), to).CombinedOutput(); err != nil {
			return fmt.Errorf("cp -a: %w: %.200s", err, out)
		}
		return nil
	}); err != nil {
		return err
	}
	return verifyTree(to, r.files)
}

// deletes times DeleteVolume against the number of files in the volume.
func (b *bench) deletes(ctx context.Context) error {
	t := b.newTable("DeleteVolume by the size of the volume")
	for _, count := range []int{0, b.files / 10, b.files} {
		files := standardTree(count, 0)
		if err := interleave(b.rounds, b.plugins, func(p *plugin) error {
			v, err := p.filled(ctx, func(dir string) error { return writeTree(dir, files) })
			if err != nil {
				return err
			}
			return b.timed(ctx, t, fmt.Sprintf("%d files", count), p.name, nil, v.delete)
		}); err != nil {
			return err
		}
	}
	t.print(b.out)
	return nil
}
