package main

import (
	"context"
	"errors"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/pflag"

	"github.com/pannier-csi/pannier/consul"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/nomad"
	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/plugin/web"
)

// observeFlags say how a plugin shows itself.
type observeFlags struct {
	httpAddr, httpTokenPath string
	consul                  bool
}

func (f *observeFlags) addObserve(flags *pflag.FlagSet) {
	flags.StringVar(&f.httpAddr, "http-addr", "", "serve /health, /metrics and /status on this host and port")
	flags.StringVar(&f.httpTokenPath, "http-token-path", "", "a file with a bearer token that opens volume details on that port")
	flags.BoolVar(&f.consul, "consul", false, "register in Consul with a check for each store, using the CONSUL_* settings; needs --http-addr")
}

// observe starts what runs beside the CSI server: the clean-up of leaked mounts, the HTTP port and the registration
// in Consul. All end with ctx or with stop, which also waits for Consul to be told.
func observe(ctx context.Context, f *serveFlags, calls *web.Calls, task *nomad.Task, plugin volume.Plugin, live *config.Live, log hclog.Logger) (stop func(), err error) {
	if f.httpAddr == "" && (f.consul || f.httpTokenPath != "") {
		return nil, errors.New("--consul and --http-token-path need a port; add --http-addr, which in a Nomad job is ${NOMAD_ADDR_http}")
	}
	ctx, cancel := context.WithCancel(ctx)
	cleanup := startJanitor(ctx, f, task, plugin, log)
	if f.httpAddr == "" {
		return cancel, nil
	}
	identity := web.Identity{PluginID: f.pluginID, Backend: f.backend, Mode: f.mode, Node: f.nodeID, Version: currentVersion(), AllocID: task.AllocID}
	server, err := web.Listen(web.Options{
		Identity: identity, Process: f.process(), Addr: f.httpAddr, TokenPath: f.httpTokenPath, AllocDir: os.Getenv("NOMAD_ALLOC_DIR"),
		Calls: calls, Inspector: plugin.Inspector, Rejected: live.Rejected, Cleanup: cleanup, Log: log,
	})
	if err != nil {
		cancel()
		return nil, err
	}
	log.Info("serving health, metrics and status", "address", server.Bound())
	stop = cancel
	if f.consul {
		registration := consul.NewRegistration(consul.Plugin{
			ID: server.ID(), PluginID: f.pluginID, Backend: f.backend, Mode: f.mode, Node: f.nodeID, Version: identity.Version,
			Addr: server.Bound(), AlivePath: server.AlivePath(), Stores: plugin.Inspector.Health, Rejected: live.Rejected,
		}, log)
		server.Consul = registration.Problem
		left := make(chan struct{})
		go func() { registration.Run(ctx); close(left) }()
		stop = func() { cancel(); <-left }
	}
	go server.Run(ctx)
	return stop, nil
}

// startJanitor returns what tells the janitor's problem, or nil where there is no janitor.
func startJanitor(ctx context.Context, f *serveFlags, task *nomad.Task, plugin volume.Plugin, log hclog.Logger) func() string {
	if f.mode == modeController || task.AllocID == "" {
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

func (f *serveFlags) process() web.Process {
	// The path that it was started by still works after an upgrade has replaced the file.
	return web.Process{
		Host: hostName(), PID: os.Getpid(), Program: os.Args[0], StoreFlags: f.words(),
		NodeIDFlag: slices.ContainsFunc(os.Args, func(arg string) bool { return strings.HasPrefix(arg, "--node-id=") }),
		Namespace:  os.Getenv("NOMAD_NAMESPACE"), Job: os.Getenv("NOMAD_JOB_ID"), Task: os.Getenv("NOMAD_TASK_NAME"),
	}
}

// words spells the flags out again, for a command that will run in another folder.
func (f *storeFlags) words() []string {
	words := []string{"--backend=" + f.backend}
	paths := [][2]string{{"--data-dir=", f.dataDir}, {"--config-path=", f.configPath}, {"--secrets-path=", f.secretsPath}}
	further := f.dialectPaths()
	for _, flag := range slices.Sorted(maps.Keys(further)) {
		paths = append(paths, [2]string{"--" + flag + "=", further[flag]})
	}
	for _, flag := range paths {
		if path, err := filepath.Abs(flag[1]); flag[1] != "" && err == nil {
			words = append(words, flag[0]+path)
		}
	}
	return words
}
