package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/nomad"
	"github.com/pannier-csi/pannier/plugin/server"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/plugin/web"
)

const (
	modeMonolith   = "monolith"
	modeController = "controller"
	modeNode       = "node"
)

type serveFlags struct {
	storeFlags
	observeFlags
	mode, endpoint, driverName, pluginID, zone, logLevel string
	logJSON                                              bool
	verbosity                                            int
}

func newServe() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use: "serve", Short: "Run the CSI plugin",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("unexpected argument %q; write each setting as --flag=value", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return serve(cmd.Context(), &f) },
	}
	flags := cmd.Flags()
	f.add(flags)
	f.addObserve(flags)
	flags.StringVar(&f.mode, "mode", modeMonolith, "monolith, controller or node: the type in the job's csi_plugin block")
	flags.StringVar(&f.pluginID, "plugin-id", "", "the id in the job's csi_plugin block; needed under raw_exec")
	flags.StringVar(&f.endpoint, "endpoint", "", "the Unix socket to serve on (default $CSI_ENDPOINT)")
	flags.StringVar(&f.nodeID, "node-id", "", "this node's lasting name (default the host's name)")
	flags.StringVar(&f.zone, "zone", "", "this node's zone, for a back end whose stores have zones (default $PANNIER_ZONE)")
	flags.StringVar(&f.driverName, "driver-name", "", "the name that the plugin gives itself (default <backend>.pannier.csi)")
	flags.StringVar(&f.logLevel, "log-level", "info", "trace, debug, info, warn or error")
	flags.BoolVar(&f.logJSON, "log-json", false, "write the log as JSON")
	f.addDialects(flags)
	return cmd
}

var driverName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]{0,61}[a-zA-Z0-9])?$`)

// check fills in the defaults, and returns the socket's path.
func (f *serveFlags) check() (string, error) {
	if err := f.chooseBackend(f.driverName); err != nil {
		return "", err
	}
	if f.verbosity >= klogDebug && !f.flags.Changed("log-level") {
		f.logLevel = "debug"
	}
	f.mode, f.backend = strings.ToLower(f.mode), strings.ToLower(f.backend)
	f.nodeID, f.driverName = cmp.Or(f.nodeID, hostName()), cmp.Or(f.driverName, f.backend+".pannier.csi")
	switch modes := []string{modeMonolith, modeController, modeNode}; {
	case !slices.Contains(modes, f.mode):
		return "", fmt.Errorf("--mode %q is not known; %s", f.mode, config.Suggest(f.mode, modes))
	case hclog.LevelFromString(f.logLevel) == hclog.NoLevel:
		return "", fmt.Errorf("--log-level %q is not known; %s", f.logLevel, config.Suggest(f.logLevel, []string{"trace", "debug", "info", "warn", "error"}))
	case f.nodeID == "" || len(f.nodeID) > 256:
		return "", fmt.Errorf("--node-id has %d bytes; give between 1 and 256", len(f.nodeID))
	case !driverName.MatchString(f.driverName):
		return "", fmt.Errorf("--driver-name %q is not allowed; use up to 63 letters, digits, dots and dashes", f.driverName)
	}
	return server.SocketPath(cmp.Or(f.endpoint, os.Getenv("CSI_ENDPOINT")))
}

// instance tells apart the plugins that share a data folder. Nomad gives each type and ID other paths.
func (f *serveFlags) instance() string {
	role := f.mode
	if f.pluginID == "" && role == modeMonolith {
		role = modeNode
	}
	return role + "." + volume.Key(cmp.Or(f.pluginID, f.driverName))
}

func hostName() string {
	name, _ := os.Hostname()
	return name
}

func serve(ctx context.Context, f *serveFlags) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	socket, err := f.check()
	if err != nil {
		return err
	}
	// Nomad waits 10 s more if the socket is not there at its first look.
	listener, err := server.Listen(socket)
	if err != nil {
		return err
	}
	defer listener.Close()
	syscall.Umask(0) // every mode is given in full, which saves a round trip for each new volume
	log := hclog.New(&hclog.LoggerOptions{Name: "pannier", Level: hclog.LevelFromString(f.logLevel), JSONFormat: f.logJSON})
	task, err := nomad.NewTask(socket, f.mode, f.pluginID)
	if err != nil {
		return err
	}
	b, live, err := f.load()
	if err != nil {
		return err
	}
	f.setLogLevel(log, live)
	if slices.Contains(b.Keys, share.KeyZone) {
		f.zone = cmp.Or(f.zone, os.Getenv("PANNIER_ZONE"))
	} else if f.zone != "" {
		return fmt.Errorf("--zone means nothing to the %s back end; remove it", b.Name)
	}
	if err := f.settleDataDir(b.Backend, task); err != nil {
		return err
	}
	plugin, err := b.Open(share.Options{
		Backend: b.Backend, Config: live, NodeID: f.nodeID, StateDir: f.stateDir(b.Backend, f.instance()), Orchestrator: task, Log: log,
		Zone: f.zone, ControllerOnly: f.mode == modeController, NodeOnly: f.mode == modeNode,
	})
	if err != nil {
		return err
	}
	opts := server.Options{
		Plugin: plugin, Name: f.driverName, Version: currentVersion(), NodeID: f.nodeID, Topology: b.NodeLocal, Zone: f.zone, Log: log,
		Timeout: func() time.Duration { return live.Current().Duration(config.CallTimeout) },
	}
	if f.mode == modeNode {
		opts.Controller = nil
	}
	if f.mode == modeController {
		opts.Node = nil
	}
	calls := web.NewCalls()
	if f.httpAddr != "" {
		opts.Observe = calls.Observe
	}
	grpcServer := server.New(opts)
	plugin.Start()
	defer plugin.Close()
	stop, err := observe(ctx, f, calls, task, plugin, live, log)
	if err != nil {
		return err
	}
	defer stop()
	failed := make(chan error, 1)
	go func() { failed <- grpcServer.Serve(listener) }()
	log.Info("serving", "version", currentVersion(), "backend", b.Name, "mode", f.mode, "node", f.nodeID, "socket", socket, "data_dir", f.dataDir)
	warnOfLacks(b.Backend, log)
	for {
		select {
		case err := <-failed:
			return err
		case <-hangups:
			reload(live, plugin.Inspector, log)
			f.setLogLevel(log, live)
		case <-ctx.Done():
			log.Info("finishing the calls in flight; volumes stay mounted")
			grpcServer.GracefulStop()
			return nil
		}
	}
}

// setLogLevel lets the config ask for more than the flag does.
func (f *serveFlags) setLogLevel(log hclog.Logger, live *config.Live) {
	level := hclog.LevelFromString(f.logLevel)
	if live.Current().Debug {
		level = min(level, hclog.Debug)
	}
	log.SetLevel(level)
}

func warnOfLacks(b share.Backend, log hclog.Logger) {
	if b.Lacks == nil {
		return
	}
	if err := b.Lacks(); err != nil {
		log.Warn("mounts may fail on this host", "reason", err)
	}
}

func reload(live *config.Live, inspector volume.Inspector, log hclog.Logger) {
	if err := live.Reload(); err != nil {
		log.Error("reload rejected; the last good config stays in force", "error", err)
		return
	}
	log.Info("config reloaded")
	go inspector.Check(context.Background())
}
