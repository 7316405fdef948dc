package main

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/Microsoft/go-winio"
	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pannier-csi/pannier/plugin/backend/smb"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/server"
	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/plugin/windows"
)

const (
	defaultMode = volume.ModeNode
	// defaultDataDir stands for a folder beside the socket, which is on the host however the plugin is run.
	defaultDataDir = ""
)

func backendNames() []string { return []string{smb.Scheme.Name} }

func dialectOf(string) *config.Dialect { return nil }

func systemCommands() []*cobra.Command { return nil }

// systemFlags are the flags of serve that only this operating system has.
type systemFlags struct{ hostProcess, privacy bool }

func (f *systemFlags) addSystem(flags *pflag.FlagSet) {
	flags.BoolVar(&f.hostProcess, "host-process", false, "map shares directly, as a HostProcess container, and not through csi-proxy")
	flags.BoolVar(&f.privacy, "require-privacy", true, "demand encryption of each server; with csi-proxy, say what its flag of that name says")
	flags.Lookup("data-dir").Usage = "the plugin's own folder on the host (default pannier, beside the socket)"
	flags.Lookup("mode").Usage = "node, which is all that Windows can be"
}

// open reads the config and returns the plugin, not yet started.
func (f *serveFlags) open(socket string, log hclog.Logger) (opened, error) {
	if f.mode != volume.ModeNode {
		return opened{}, fmt.Errorf("--mode %s needs Linux; run the controller there, and give Windows --mode=node", f.mode)
	}
	live, err := f.loadConfig(smb.Scheme.AllKeys(), func(c *config.Config) error {
		return smb.Scheme.CheckStores(c, func(s layout.Settings) error {
			_, err := smb.Settle(s)
			return err
		})
	})
	if err != nil {
		return opened{}, err
	}
	opts := windows.Options{Config: live, NodeID: f.nodeID, Host: windows.HostProcess{Privacy: f.privacy}, Privacy: f.privacy, Log: log}
	if opts.StateDir, err = f.makeStateDir(socket); err != nil {
		return opened{}, err
	}
	if opts.System, err = windows.ThisSystem(); err != nil {
		return opened{}, err
	}
	if !f.hostProcess {
		if opts.Host, err = windows.NewProxy(winio.DialPipeContext); err != nil {
			return opened{}, err
		}
	}
	node, err := windows.New(opts)
	if err != nil {
		return opened{}, err
	}
	return opened{Plugin: volume.Plugin{Node: node, Inspector: node, Start: node.Start, Close: node.Close}, live: live}, nil
}

func (f *serveFlags) makeStateDir(socket string) (string, error) {
	if f.dataDir == "" {
		if server.IsPipe(socket) {
			return "", errors.New("--data-dir is missing, and a pipe has no folder to keep it in; name a folder of the host")
		}
		f.dataDir = filepath.Join(filepath.Dir(socket), "pannier")
	}
	dir := filepath.Join(f.dataDir, "run", f.backend+"."+f.instance())
	if err := windows.MakePrivateDir(dir); err != nil {
		return "", fmt.Errorf("cannot use --data-dir: %w; run as an administrator, and name a folder of the host that can be written", err)
	}
	return dir, nil
}
