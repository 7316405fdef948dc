package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pannier-csi/pannier/plugin/backend"
	"github.com/pannier-csi/pannier/plugin/config"
)

// Kubernetes drivers all take the flags of klog. Only its verbosity means something here.
var (
	klogValues   = []string{"log_backtrace_at", "log_dir", "log_file", "log_file_max_size", "stderrthreshold", "vmodule"}
	klogSwitches = []string{"add_dir_header", "alsologtostderr", "logtostderr", "one_output", "skip_headers", "skip_log_headers"}
)

const klogDebug = 3

func withDialects() []backend.Backend {
	return slices.DeleteFunc(slices.Clone(backend.All), func(b backend.Backend) bool { return b.Dialect == nil })
}

// addDialectFiles adds the flags that name other plugins' files.
func (f *storeFlags) addDialectFiles(flags *pflag.FlagSet) {
	f.flags = flags
	for _, b := range withDialects() {
		for _, file := range b.Dialect.Files {
			flags.String(file.Flag, "", b.Name+": "+file.Help)
		}
	}
}

// addDialects adds the rest of other plugins' flags, which the help leaves out.
func (f *serveFlags) addDialects(flags *pflag.FlagSet) {
	flags.IntVarP(&f.verbosity, "v", "v", 0, "")
	hidden := []string{"v"}
	ignore := func(values, switches []string) {
		for _, name := range slices.Concat(values, switches) {
			if flags.String(name, "", ""); slices.Contains(switches, name) {
				flags.Lookup(name).NoOptDefVal = "true"
			}
			hidden = append(hidden, name)
		}
	}
	ignore(klogValues, klogSwitches)
	for _, b := range withDialects() {
		ignore(b.Dialect.Ignored, b.Dialect.IgnoredSwitches)
		for alias, name := range b.Dialect.Aliases {
			flags.Var(flags.Lookup(name).Value, alias, "")
			hidden = append(hidden, alias)
		}
	}
	for _, name := range hidden {
		flags.Lookup(name).Hidden = true
	}
}

// chooseBackend lets another plugin's driver name or flags stand for --backend.
func (f *storeFlags) chooseBackend(driverName string) error {
	for _, b := range withDialects() {
		flags := b.Dialect.Flags()
		used := slices.IndexFunc(flags, f.flags.Changed)
		switch named := slices.Contains(b.Dialect.DriverNames, strings.ToLower(driverName)); {
		case !f.flags.Changed("backend") && (named || used >= 0):
			if err := f.flags.Set("backend", b.Name); err != nil {
				return err
			}
		case used >= 0 && !strings.EqualFold(f.backend, b.Name):
			return fmt.Errorf("--%s belongs to the %s back end, not to %s; remove it, or change --backend", flags[used], b.Name, f.backend)
		}
	}
	return nil
}

// dialectPaths returns the further files that were named, by their flags.
func (f *storeFlags) dialectPaths() map[string]string {
	paths := map[string]string{}
	for _, b := range withDialects() {
		for _, file := range b.Dialect.Files {
			if path := f.flags.Lookup(file.Flag).Value.String(); path != "" {
				paths[file.Flag] = path
			}
		}
	}
	return paths
}

func (f *storeFlags) findConfig(dialect *config.Dialect) {
	if dialect == nil || f.configPath != "" {
		return
	}
	if _, err := os.Stat(dialect.ConfigPath); err == nil {
		f.configPath = dialect.ConfigPath
	}
}
