//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pannier-csi/pannier/test/sandbox"
)

// fewStanding is the number of mounted volumes that a full node is compared with.
const fewStanding = 100

type step func(*volume, context.Context) error

// batch is volumes that go through each step together.
type batch struct {
	volumes []*volume
	atOnce  int
	took    time.Duration
}

func (p *plugin) newBatch(l load) (*batch, error) {
	b := &batch{atOnce: l.atOnce}
	for range l.volumes {
		v, err := p.newVolume()
		if err != nil {
			return nil, err
		}
		b.volumes = append(b.volumes, v)
	}
	return b, nil
}

func (b *batch) do(ctx context.Context, steps ...step) error {
	defer func(start time.Time) { b.took += time.Since(start) }(time.Now())
	for _, step := range steps {
		// A call that is cut off would leave the plugin at work, so an error only stops new ones.
		calls, going := errgroup.WithContext(ctx)
		calls.SetLimit(b.atOnce)
		for _, v := range b.volumes {
			if going.Err() == nil {
				calls.Go(func() error { return step(v, ctx) })
			}
		}
		if err := calls.Wait(); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (b *batch) up(ctx context.Context) error {
	if err := b.do(ctx, (*volume).create, (*volume).mount); err != nil {
		return err
	}
	return b.check(true)
}

func (b *batch) down(ctx context.Context) error {
	if err := b.do(ctx, (*volume).unmount, (*volume).delete); err != nil {
		return err
	}
	return b.check(false)
}

// check asks the kernel, off the clock, whether the plugin did what it said.
func (b *batch) check(mounted bool) error {
	points, err := sandbox.Mounts(b.volumes[0].base)
	if err != nil {
		return err
	}
	slices.Sort(points)
	for _, v := range b.volumes {
		if _, found := slices.BinarySearch(points, v.Target); found != mounted {
			return fmt.Errorf("%s: mounted is %t at %s; the plugin must work, and share the benchmark's mount namespace",
				v.name, found, v.Target)
		}
	}
	return nil
}

// lifecycle creates, mounts, unmounts and deletes volumes, and returns the wall time for each.
func (p *plugin) lifecycle(ctx context.Context, l load) (time.Duration, error) {
	b, err := p.newBatch(l)
	if err != nil {
		return 0, err
	}
	if err := b.up(ctx); err != nil {
		return 0, err
	}
	err = b.down(ctx)
	return b.took / time.Duration(l.volumes), err
}

func (b *bench) lifecycles(ctx context.Context) error {
	for _, l := range b.loads {
		t := b.newTable("Lifecycle of %d volumes, %d at a time", l.volumes, l.atOnce)
		if err := interleave(b.rounds, b.plugins, func(p *plugin) error { return b.lifecycleTurn(ctx, p, l, t) }); err != nil {
			return err
		}
		t.print(b.out)
	}
	return nil
}

func (b *bench) lifecycleTurn(ctx context.Context, p *plugin, l load, t *table) error {
	if err := b.settle(ctx); err != nil {
		return err
	}
	if err := p.resetPeakMemory(); err != nil {
		return err
	}
	p.takeCalls()
	before, err := p.cpu()
	if err != nil {
		return err
	}
	each, err := p.lifecycle(ctx, l)
	if err != nil {
		return err
	}
	after, err := p.cpu()
	if err != nil {
		return err
	}
	peak, err := p.peakMemory()
	t.addTime("lifecycle, each volume", p.name, each)
	t.addTime("processor, each volume", p.name, (after-before)/time.Duration(l.volumes))
	t.add(row{"peak memory", "MB"}, p.name, float64(peak)/1e6)
	for _, c := range p.takeCalls() {
		t.addTime(c.method, p.name, c.took)
	}
	return err
}

// flatness times the same lifecycle beside few and beside many mounted volumes.
func (b *bench) flatness(ctx context.Context) error {
	t := b.newTable("Lifecycle of %d volumes beside others that stay mounted", fewStanding)
	for _, p := range b.plugins {
		for _, standing := range []int{fewStanding, b.standing} {
			if err := b.beside(ctx, p, standing, t); err != nil {
				return err
			}
		}
		for _, atOnce := range flatAtOnce {
			growth := t.median(flatRow(b.standing, atOnce), p.name) / t.median(flatRow(fewStanding, atOnce), p.name)
			t.add(row{fmt.Sprintf("growth, %d at a time", atOnce), "times"}, p.name, growth)
		}
	}
	t.print(b.out)
	return nil
}

var flatAtOnce = []int{1, 16}

func flatRow(standing, atOnce int) row {
	return row{fmt.Sprintf("%d mounted, %d at a time", standing, atOnce), "ms"}
}

func (b *bench) beside(ctx context.Context, p *plugin, standing int, t *table) error {
	others, err := p.newBatch(load{standing, 16})
	if err != nil {
		return err
	}
	if err := others.up(ctx); err != nil {
		return err
	}
	err = interleave(b.rounds, flatAtOnce, func(atOnce int) error {
		if err := b.settle(ctx); err != nil {
			return err
		}
		each, err := p.lifecycle(ctx, load{fewStanding, atOnce})
		t.addTime(flatRow(standing, atOnce).name, p.name, each)
		return err
	})
	if err != nil {
		return err
	}
	return others.down(ctx)
}
