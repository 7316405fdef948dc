package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pannier-csi/pannier/plugin/backend"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/nomad"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	defaultMode    = volume.ModeMonolith
	defaultDataDir = "/var/lib/pannier"
)

// backendNames lists the back ends. The first is the default.
func backendNames() []string { return backend.Names() }

// dialectOf returns nil for a back end that has none.
func dialectOf(name string) *config.Dialect {
	b, _ := backend.Find(name)
	return b.Dialect
}

func systemCommands() []*cobra.Command {
	return []*cobra.Command{newStatus(), newDoctor(), newTrash(), newRelease()}
}

// systemFlags are the flags of serve that only this operating system has.
type systemFlags struct{ zone string }

func (f *systemFlags) addSystem(flags *pflag.FlagSet) {
	flags.StringVar(&f.zone, "zone", "", "this node's zone, for a back end whose stores have zones (default $PANNIER_ZONE)")
}

// open reads the config and returns the plugin, not yet started.
func (f *serveFlags) open(socket string, log hclog.Logger) (opened, error) {
	syscall.Umask(0) // every mode is given in full, which saves a round trip for each new volume
	task, err := nomad.NewTask(socket, f.mode, f.pluginID)
	if err != nil {
		return opened{}, err
	}
	b, live, err := f.load()
	if err != nil {
		return opened{}, err
	}
	if slices.Contains(b.Keys, share.KeyZone) {
		f.zone = cmp.Or(f.zone, os.Getenv("PANNIER_ZONE"))
	} else if f.zone != "" {
		return opened{}, fmt.Errorf("--zone means nothing to the %s back end; remove it", b.Name)
	}
	if err := f.settleDataDir(b.Backend, task, socket); err != nil {
		return opened{}, err
	}
	plugin, err := b.Open(share.Options{
		Backend: b.Backend, Config: live, NodeID: f.nodeID, StateDir: f.stateDir(b.Backend, f.instance()), Orchestrator: task, Log: log,
		Zone: f.zone, ControllerOnly: f.mode == volume.ModeController, NodeOnly: f.mode == volume.ModeNode,
	})
	janitor := func(ctx context.Context) func() string { return startJanitor(ctx, f, task, plugin, log) }
	return opened{Plugin: plugin, live: live, topology: b.NodeLocal, zone: f.zone, lacks: b.Lacks, janitor: janitor}, err
}

// startJanitor returns what tells the janitor's problem, or nil where there is no janitor.
func startJanitor(ctx context.Context, f *serveFlags, task *nomad.Task, plugin volume.Plugin, log hclog.Logger) func() string {
	if f.mode == volume.ModeController || task.AllocID == "" {
		return nil
	}
	client, err := task.Client()
	if err != nil {
		log.Warn("cannot ask Nomad, so leaked mounts will stay", "error", err)
		return err.Error
	}
	janitor := &nomad.Janitor{
		Client: client, AllocID: task.AllocID, SeesTasks: !task.Contained(), Mounts: plugin.Inspector.Mounts, Unpublish: plugin.Node.Unpublish, Log: log,
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go janitor.Run(ctx, hangups)
	return janitor.Problem
}
