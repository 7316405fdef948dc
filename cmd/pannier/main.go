// Command pannier gives Nomad jobs storage through CSI.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pannier-csi/pannier/plugin/config"
)

// version is set by the linker.
var version string

const doctorName = "doctor"

// errFindings ends `doctor` after it has printed what it found.
var errFindings = errors.New("something is wrong")

func main() {
	relaxTimers()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	root := newRoot()
	root.SetArgs(withDefaultCommand(root, os.Args[1:]))
	cmd, err := root.ExecuteContextC(ctx)
	if errors.Is(err, errFindings) {
		os.Exit(1)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "pannier:", err)
		if cmd.Name() == doctorName {
			os.Exit(2) // its 1 means that it found something
		}
		os.Exit(1)
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use: "pannier", Short: "Storage for Nomad jobs, through CSI", Version: currentVersion(),
		SilenceUsage: true, SilenceErrors: true,
	}
	root.SetFlagErrorFunc(explainFlag)
	root.AddCommand(systemCommands()...)
	root.AddCommand(newServe(), &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), "pannier", currentVersion()) },
	})
	for _, cmd := range root.Commands() {
		offer(cmd, "backend", backendNames())
	}
	return root
}

// offer gives shells the values of a flag, if the command has it.
func offer(cmd *cobra.Command, flag string, values []string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

// withDefaultCommand lets a job pass flags alone, as it does to other plugins.
func withDefaultCommand(root *cobra.Command, args []string) []string {
	if len(args) > 0 && strings.HasPrefix(args[0], "-") && !slices.Contains([]string{"-h", "--help", "--version"}, args[0]) {
		args = append([]string{"serve"}, args...)
	}
	cmd, _, err := root.Find(args[:min(1, len(args))])
	switch {
	case err != nil || cmd.Name() != "serve":
		return args
	case slices.ContainsFunc(args, func(arg string) bool { return slices.Contains(otherVersionFlags, arg) }):
		return []string{"version"}
	}
	return withTwoDashes(args, cmd.Flags())
}

func explainFlag(cmd *cobra.Command, err error) error {
	var known []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			known = append(known, "--"+flag.Name)
		}
	})
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		name, _, _ := strings.Cut(cmp.Or(unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName()), "=")
		dashes := "--"
		if unknown.GetSpecifiedShortnames() != "" {
			dashes = "-"
		}
		return fmt.Errorf("unknown flag %s%s; %s", dashes, name, config.Suggest("--"+name, known))
	}
	return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
}

func currentVersion() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return cmp.Or(version, "devel")
}
