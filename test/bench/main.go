//go:build linux

// Bench gives CSI plugins the same work over their sockets and compares them. See docs/performance.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/test/sandbox"
)

func main() {
	opts, err := parseOptions(os.Args[1:])
	if errors.Is(err, pflag.ErrHelp) {
		return
	}
	// Plugins that are running already have a mount namespace, and their mounts are checked in it.
	if err == nil && len(opts.plugins) == 0 {
		err = sandbox.Enter()
	}
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM)
		err = run(ctx, opts, os.Stdout)
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// bench is one run: the plugins, the first of which the others are compared with, and what to give them.
type bench struct {
	options
	out io.Writer
}

var works = map[string]func(*bench, context.Context) error{
	"lifecycle": (*bench).lifecycles,
	"copy":      (*bench).copies,
	"flat":      (*bench).flatness,
	"delete":    (*bench).deletes,
}

func run(ctx context.Context, opts options, out io.Writer) (err error) {
	dir, err := os.MkdirTemp(opts.dir, "bench")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sandbox.RemoveAll(dir)) }()
	if len(opts.plugins) == 0 {
		own, stop, err := startPannier(ctx, opts.binary, dir)
		if err != nil {
			return err
		}
		defer stop()
		opts.plugins = []*plugin{own}
	}
	for _, p := range opts.plugins {
		if err := p.connect(ctx, dir); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
		defer p.conn.Close()
		// A plugin that mounts its server once does so here, as it would have long before in a cluster.
		if _, err := p.lifecycle(ctx, load{volumes: 1, atOnce: 1}); err != nil {
			return err
		}
	}
	b := bench{opts, out}
	for _, name := range opts.work {
		if err := works[name](&b, ctx); err != nil {
			return err
		}
	}
	return nil
}

// interleave gives everyone one turn in each round, starting with another each time.
func interleave[T any](rounds int, all []T, turn func(T) error) error {
	for round := range rounds {
		first := round % len(all)
		for _, one := range slices.Concat(all[first:], all[:first]) {
			if err := turn(one); err != nil {
				return err
			}
		}
	}
	return nil
}

func oneOf[V any](flag, value string, known map[string]V) error {
	if _, ok := known[value]; ok {
		return nil
	}
	names := slices.Sorted(maps.Keys(known))
	return fmt.Errorf("--%s: unknown value %q; use %s", flag, value, strings.Join(names, ", "))
}
