package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pannier-csi/pannier/plugin/config"
)

// storeFlags say where the stores are, for the plugin and for the commands that work on them directly.
type storeFlags struct {
	backend, configPath, secretsPath, democraticPath, dataDir string
	// nodeID picks this node's part of a dialect's config.
	nodeID string
	// controls says that this process makes volumes.
	controls bool
	// defaults holds the keys that flags set for every store.
	defaults map[string]string
	flags    *pflag.FlagSet
}

func (f *storeFlags) add(flags *pflag.FlagSet) {
	f.flags = flags
	flags.StringVar(&f.backend, "backend", backendNames()[0], "the kind of storage: "+strings.Join(backendNames(), ", "))
	flags.StringVar(&f.configPath, "config-path", "", "the YAML file that declares stores")
	flags.StringVar(&f.secretsPath, "secrets-path", "", "the YAML file with the stores' credentials")
	flags.StringVar(&f.democraticPath, config.DemocraticFlag, "", "nfs, smb, iscsi: democratic-csi's config file")
	flags.StringVar(&f.dataDir, "data-dir", defaultDataDir, "the plugin's own folder, which also holds the default local store")
	for _, backend := range backendNames() {
		for _, flag := range dialectOf(backend).AllFlags() {
			flags.String(flag.Name, "", backend+": "+flag.Help)
		}
	}
}

// chooseBackend takes the back end from --backend, or else from the driver's name, or else from a flag that only one
// has. clues holds the back ends that take each of the further flags that were given.
func (f *storeFlags) chooseBackend(named string, clues map[string][]string) error {
	clues = maps.Collect(maps.All(clues))
	for _, backend := range backendNames() {
		for flag := range f.dialectValues(backend) {
			clues[flag] = []string{backend}
		}
	}
	flags := slices.Sorted(maps.Keys(clues))
	if i := slices.IndexFunc(flags, func(flag string) bool { return len(clues[flag]) == 1 }); i >= 0 {
		named = cmp.Or(named, clues[flags[i]][0])
	}
	f.backend = strings.ToLower(f.backend)
	if !f.flags.Changed("backend") {
		if named == "" {
			return nil
		}
		if err := f.flags.Set("backend", named); err != nil {
			return err
		}
	}
	for _, flag := range flags {
		if !slices.Contains(clues[flag], f.backend) {
			return fmt.Errorf("--%s belongs to the %s back end, not to %s; remove it, or change --backend", flag, strings.Join(clues[flag], " or "), f.backend)
		}
	}
	return nil
}

// dialectValues returns the back end's own flags that were given.
func (f *storeFlags) dialectValues(backend string) map[string]string {
	values := map[string]string{}
	for _, flag := range dialectOf(backend).AllFlags() {
		if value := f.flags.Lookup(flag.Name).Value.String(); value != "" {
			values[flag.Name] = value
		}
	}
	return values
}

// loadConfig reads the files of the chosen back end.
func (f *storeFlags) loadConfig(keys config.Keys, complete func(*config.Config) error) (*config.Live, error) {
	dialect := dialectOf(f.backend)
	if dialect != nil && f.configPath == "" {
		if _, err := os.Stat(dialect.ConfigPath); err == nil {
			f.configPath = dialect.ConfigPath
		}
	}
	return config.Load(config.Source{
		ConfigPath: f.configPath, SecretsPath: f.secretsPath, Keys: keys, Complete: complete,
		Dialect: dialect, NodeID: cmp.Or(f.nodeID, hostName()), Flags: f.dialectValues(f.backend), Defaults: f.defaults,
		Democratic: config.Democratic{Path: f.democraticPath, Backend: f.backend, Controls: f.controls},
	})
}

// words spells the flags out again, for a command that will run in another folder.
func (f *storeFlags) words() []string {
	words := []string{"--backend=" + f.backend}
	add := func(flag, value string, isPath bool) {
		if path, err := filepath.Abs(value); value != "" && isPath && err == nil {
			value = path
		}
		if value != "" {
			words = append(words, "--"+flag+"="+value)
		}
	}
	for _, flag := range [][2]string{{"data-dir", f.dataDir}, {"config-path", f.configPath}, {"secrets-path", f.secretsPath}, {config.DemocraticFlag, f.democraticPath}} {
		add(flag[0], flag[1], true)
	}
	given := f.dialectValues(f.backend)
	for _, flag := range dialectOf(f.backend).AllFlags() {
		add(flag.Name, given[flag.Name], flag.Key == nil)
	}
	return words
}
