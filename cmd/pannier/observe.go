package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/pflag"

	"github.com/pannier-csi/pannier/consul"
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
func observe(ctx context.Context, f *serveFlags, calls *web.Calls, plugin opened, log hclog.Logger) (stop func(), err error) {
	if f.httpAddr == "" && (f.consul || f.httpTokenPath != "") {
		return nil, errors.New("--consul and --http-token-path need a port; add --http-addr, which in a Nomad job is ${NOMAD_ADDR_http}")
	}
	ctx, cancel := context.WithCancel(ctx)
	var cleanup func() string
	if plugin.janitor != nil {
		cleanup = plugin.janitor(ctx)
	}
	if f.httpAddr == "" {
		return cancel, nil
	}
	identity := web.Identity{PluginID: f.pluginID, Backend: f.backend, Mode: f.mode, Node: f.nodeID, Version: currentVersion(), AllocID: os.Getenv("NOMAD_ALLOC_ID")}
	server, err := web.Listen(web.Options{
		Identity: identity, Process: f.process(), Addr: f.httpAddr, TokenPath: f.httpTokenPath, AllocDir: os.Getenv("NOMAD_ALLOC_DIR"),
		Calls: calls, Inspector: plugin.Inspector, Rejected: plugin.live.Rejected, Cleanup: cleanup, Log: log,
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
			Addr: server.Bound(), AlivePath: server.AlivePath(), Stores: plugin.Inspector.Health, Rejected: plugin.live.Rejected,
		}, log)
		server.Consul = registration.Problem
		left := make(chan struct{})
		go func() { registration.Run(ctx); close(left) }()
		stop = func() { cancel(); <-left }
	}
	go server.Run(ctx)
	return stop, nil
}

func (f *serveFlags) process() web.Process {
	// The path that it was started by still works after an upgrade has replaced the file.
	return web.Process{
		Host: hostName(), PID: os.Getpid(), Program: os.Args[0], StoreFlags: f.words(),
		NodeIDFlag: slices.ContainsFunc(os.Args, func(arg string) bool { return strings.HasPrefix(arg, "--node-id=") }),
		Namespace:  os.Getenv("NOMAD_NAMESPACE"), Job: os.Getenv("NOMAD_JOB_ID"), Task: os.Getenv("NOMAD_TASK_NAME"),
	}
}
