package main

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/hashicorp/go-hclog"

	"github.com/pannier-csi/pannier/plugin/backend"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/nomad"
	"github.com/pannier-csi/pannier/plugin/share"
)

// load finds the back end and reads its files.
func (f *storeFlags) load() (backend.Backend, *config.Live, error) {
	if err := f.chooseBackend("", nil); err != nil {
		return backend.Backend{}, nil, err
	}
	b, err := backend.Find(f.backend)
	if err != nil {
		return b, nil, err
	}
	if f.dataDir == "" {
		return b, nil, errors.New("--data-dir is empty; name a folder, or leave the flag out")
	}
	if f.dataDir, err = filepath.Abs(f.dataDir); err != nil {
		return b, nil, fmt.Errorf("--data-dir: %w", err)
	}
	live, err := f.loadConfig(b.AllKeys(), func(c *config.Config) error { return b.Complete(c, f.dataDir) })
	return b, live, err
}

// stateDir is the folder of one of the plugins that share a data folder.
func (f *storeFlags) stateDir(b share.Backend, instance string) string {
	return filepath.Join(f.dataDir, "run", b.Name+"."+instance)
}

// commandDriver returns a driver for a command that runs once, beside any plugin. The caller unmounts it.
func (f *storeFlags) commandDriver() (*share.Driver, error) {
	b, live, err := f.load()
	if err != nil {
		return nil, err
	}
	if b.Locate == nil {
		return nil, fmt.Errorf("the %s back end has no store for this command to work on; see docs/%[1]s.md", b.Name)
	}
	task, _ := nomad.NewTask("", "", "") // fails only on Nomad's socket
	return share.New(share.Options{
		Backend: b.Backend, Config: live, NodeID: hostName(), StateDir: f.stateDir(b.Backend, "command"), Orchestrator: task, Log: hclog.NewNullLogger(),
	})
}

// knownStores lists the inline stores that this host's plugins have used.
func (f *storeFlags) knownStores(b share.Backend) []string {
	return share.KnownStores(f.stateDir(b, ""))
}
