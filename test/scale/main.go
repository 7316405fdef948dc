//go:build linux

// Scale times Pannier's calls and commands at one size and at ten times it. See docs/scale.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/test/sandbox"
)

// growth is how many times the larger size is the smaller.
const growth = 10

type options struct {
	binary, dir, peerJob                        string
	work, storeFlags                            []string
	volumes, mounted, files, depth, gib, allocs int
	rounds                                      int
}

// run is one run of the program. It stands in for a test wherever package lab wants one.
type run struct {
	options
	ctx context.Context
	out io.Writer
}

var works = map[string]func(*run){
	"local": (*run).localStore, "image": (*run).imageStore, "store": (*run).givenStore,
	"files": (*run).manyFiles, "wide": (*run).wideTree, "deep": (*run).deepTree,
	"sparse": (*run).sparseFile, "disk": (*run).sparseDisks,
	"registered": (*run).registered, "allocs": (*run).allocations,
}

func main() {
	opts, err := parseOptions(os.Args[1:])
	if errors.Is(err, pflag.ErrHelp) {
		return
	}
	if err == nil {
		err = sandbox.Enter()
	}
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM)
		err = measure(ctx, opts, os.Stdout)
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "scale:", err)
		os.Exit(1)
	}
}

func parseOptions(args []string) (o options, err error) {
	known := slices.Sorted(maps.Keys(works))
	flags := pflag.NewFlagSet("scale", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.StringVar(&o.binary, "binary", "bin/pannier", "the Pannier to start")
	flags.StringVar(&o.dir, "dir", "/var/tmp", "where to put stores and mount points")
	flags.StringSliceVar(&o.work, "work", slices.DeleteFunc(slices.Clone(known), func(name string) bool { return name == "store" }), "what to measure")
	flags.IntVar(&o.volumes, "volumes", 1000, "local, image, store, registered: volumes in the smaller store")
	flags.IntVar(&o.mounted, "mounted", 30, "image, store: how many of those are mounted")
	flags.StringArrayVar(&o.storeFlags, "store-flag", nil, "store: a flag of the plugin that leads to an empty store, such as --backend=nfs")
	flags.IntVar(&o.files, "files", 50000, "files, wide: files in the smaller volume")
	flags.IntVar(&o.depth, "depth", 200, "deep: levels of the smaller tree")
	flags.IntVar(&o.gib, "gib", 100, "sparse, disk: the length of the smaller file")
	flags.IntVar(&o.allocs, "allocs", 100, "allocs: allocations, each with a volume")
	flags.IntVar(&o.rounds, "rounds", 3, "how often to time what can be repeated")
	flags.StringVar(&o.peerJob, "peer-job", "", "allocs: a Nomad job file that runs another plugin as a monolith, with the ID "+peerID)
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if flags.NArg() > 0 {
		return o, fmt.Errorf("unexpected argument %q; see --help", flags.Arg(0))
	}
	if min(o.volumes, o.mounted, o.files, o.depth, o.gib, o.allocs, o.rounds) < 1 || o.mounted > o.volumes {
		return o, errors.New("every number must be at least 1, and --mounted at most --volumes")
	}
	for _, name := range o.work {
		if works[name] == nil {
			return o, fmt.Errorf("--work: nothing is called %q; use %s", name, strings.Join(known, ", "))
		}
	}
	o.binary, err = filepath.Abs(o.binary)
	return o, err
}

// failure unwinds a run, so that the deferred calls release its processes, mounts and loop devices.
type failure struct{ error }

func measure(ctx context.Context, opts options, out io.Writer) (err error) {
	defer func() {
		if fault := recover(); fault != nil {
			failed, ok := fault.(failure)
			if !ok {
				panic(fault)
			}
			err = failed.error
		}
	}()
	r := &run{opts, ctx, out}
	for _, name := range opts.work {
		works[name](r)
	}
	return nil
}

func (r *run) Helper() {}

func (r *run) Fatalf(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// expect keeps a wrong answer from being timed as a quick one.
func expect(what string, got, want int) {
	if got != want {
		check(fmt.Errorf("%s: there are %d instead of %d", what, got, want))
	}
}
