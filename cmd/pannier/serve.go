package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/server"
	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/plugin/web"
)

// watchEvery is how often the config files are looked at.
const watchEvery = 2 * time.Second

var (
	modes     = []string{volume.ModeMonolith, volume.ModeController, volume.ModeNode}
	logLevels = []string{"trace", "debug", "info", "warn", "error"}
)

type serveFlags struct {
	storeFlags
	observeFlags
	systemFlags
	mode, endpoint, socketMode, driverName, pluginID, logLevel string
	logJSON                                                    bool
	// others holds the values of other drivers' flags, and ignored why those that mean nothing are harmless.
	others  map[string]*[]string
	ignored map[string]string
}

// opened is what each operating system makes of the flags.
type opened struct {
	volume.Plugin
	live *config.Live
	// topology says that volumes may be bound to a node.
	topology bool
	zone     string
	// lacks says what the host lacks. It may be nil.
	lacks func() error
	// janitor starts cleaning up leaked mounts, and returns what tells its problem. Either may be nil.
	janitor func(context.Context) func() string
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
	flags.StringVar(&f.mode, "mode", defaultMode, "monolith, controller or node: the type in the job's csi_plugin block")
	flags.StringVar(&f.pluginID, "plugin-id", "", "the id in the job's csi_plugin block; needed under raw_exec")
	flags.StringVar(&f.endpoint, "endpoint", "", "the Unix socket to serve on (default $CSI_ENDPOINT)")
	flags.StringVar(&f.socketMode, "socket-mode", "0600", "the socket's permissions, in octal")
	flags.StringVar(&f.nodeID, "node-id", "", "this node's lasting name (default $CSI_NODE_ID, or the host's name)")
	flags.StringVar(&f.driverName, "driver-name", "", "the name that the plugin gives itself (default <backend>.pannier.csi)")
	flags.StringVar(&f.logLevel, "log-level", "info", "trace, debug, info, warn or error")
	flags.BoolVar(&f.logJSON, "log-json", false, "write the log as JSON")
	f.addSystem(flags)
	f.addOthers(flags)
	offer(cmd, "mode", modes)
	offer(cmd, "log-level", logLevels)
	return cmd
}

var driverName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]{0,61}[a-zA-Z0-9])?$`)

// check fills in the defaults, and returns the socket's path.
func (f *serveFlags) check() (string, error) {
	if err := f.translate(); err != nil {
		return "", err
	}
	f.mode = strings.ToLower(f.mode)
	f.controls = f.mode != volume.ModeNode
	f.nodeID, f.driverName = cmp.Or(f.nodeID, os.Getenv("CSI_NODE_ID"), hostName()), cmp.Or(f.driverName, f.backend+volume.DriverSuffix)
	switch {
	case !slices.Contains(backendNames(), f.backend):
		return "", fmt.Errorf("--backend %q is not known; %s", f.backend, config.Suggest(f.backend, backendNames()))
	case !slices.Contains(modes, f.mode):
		return "", fmt.Errorf("--mode %q is not known; %s", f.mode, config.Suggest(f.mode, modes))
	case hclog.LevelFromString(f.logLevel) == hclog.NoLevel:
		return "", fmt.Errorf("--log-level %q is not known; %s", f.logLevel, config.Suggest(f.logLevel, logLevels))
	case f.nodeID == "" || len(f.nodeID) > 256:
		return "", fmt.Errorf("--node-id has %d bytes; give between 1 and 256", len(f.nodeID))
	case !driverName.MatchString(f.driverName):
		return "", fmt.Errorf("--driver-name %q is not allowed; use up to 63 letters, digits, dots and dashes", f.driverName)
	}
	return server.SocketPath(cmp.Or(f.endpoint, os.Getenv("CSI_ENDPOINT"), otherEndpoints[f.driverName]))
}

// instance tells apart the plugins that share a data folder. Nomad gives each type and ID other paths.
func (f *serveFlags) instance() string {
	role := f.mode
	if f.pluginID == "" && role == volume.ModeMonolith {
		role = volume.ModeNode
	}
	return role + "." + volume.Key(cmp.Or(f.pluginID, f.driverName))
}

func hostName() string {
	name, _ := os.Hostname()
	return name
}

func (f *serveFlags) listen(socket string) (net.Listener, error) {
	mode, err := strconv.ParseUint(f.socketMode, 8, 9)
	if err != nil {
		return nil, fmt.Errorf("--socket-mode %q is not an octal mode; write one such as 0660", f.socketMode)
	}
	listener, err := server.Listen(socket)
	if err != nil || runtime.GOOS == "windows" { // which has no such modes
		return listener, err
	}
	if err := os.Chmod(socket, os.FileMode(mode)); err != nil {
		return listener, fmt.Errorf("--endpoint: %w; name a path on a file system that keeps permissions", err)
	}
	return listener, nil
}

func serve(ctx context.Context, f *serveFlags) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	socket, err := f.check()
	if err != nil {
		return err
	}
	listen := sync.OnceValues(func() (net.Listener, error) { return f.listen(socket) })
	// Nomad waits 10 s more if the socket is not there at its first look. But a start that fails must not have taken
	// the socket from a plugin that serves.
	if !server.Answers(socket) {
		if _, err := listen(); err != nil {
			return err
		}
	}
	log := hclog.New(&hclog.LoggerOptions{Name: "pannier", Level: hclog.LevelFromString(f.logLevel), JSONFormat: f.logJSON})
	o, err := f.open(socket, log)
	if err != nil {
		return err
	}
	plugin, live := o.Plugin, o.live
	f.setLogLevel(log, live)
	f.logIgnored(log)
	opts := server.Options{
		Plugin: plugin, Name: f.driverName, Version: currentVersion(), NodeID: f.nodeID, Topology: o.topology, Zone: o.zone, Log: log,
		Timeout: func() time.Duration { return live.Current().Duration(config.CallTimeout) },
	}
	if f.mode == volume.ModeNode {
		opts.Controller = nil
	}
	if f.mode == volume.ModeController {
		opts.Node = nil
	}
	calls := web.NewCalls()
	if f.httpAddr != "" {
		opts.Observe = calls.Observe
	}
	grpcServer := server.New(opts)
	plugin.Start()
	defer plugin.Close()
	stop, err := observe(ctx, f, calls, o, log)
	if err != nil {
		return err
	}
	defer stop()
	listener, err := listen()
	if err != nil {
		return err
	}
	failed := make(chan error, 1)
	go func() { failed <- grpcServer.Serve(listener) }()
	log.Info("serving", "version", currentVersion(), "backend", f.backend, "mode", f.mode, "node", f.nodeID, "socket", socket, "data_dir", f.dataDir)
	warnOfLacks(o.lacks, log)
	go live.Watch(ctx, watchEvery, func() {
		select {
		case hangups <- syscall.SIGHUP:
		default: // a reload is due already
		}
	})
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

func warnOfLacks(lacks func() error, log hclog.Logger) {
	if lacks == nil {
		return
	}
	if err := lacks(); err != nil {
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
