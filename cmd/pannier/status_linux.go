package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pannier-csi/pannier/plugin/status"
	"github.com/pannier-csi/pannier/plugin/web"
)

// clusterFlags say where `status` and `doctor` look, and how they print.
type clusterFlags struct {
	addrs               []string
	pluginID, tokenPath string
	asJSON              bool
}

func (f *clusterFlags) addCluster(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.addrs, "addr", nil, "ask the plugin with this --http-addr and look for no others; may be repeated")
	flags.StringVar(&f.pluginID, "plugin-id", "", "this plugin ID alone")
	flags.StringVar(&f.tokenPath, "token-path", "", "a file with the token of plugins that have --http-token-path")
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
}

func (f *clusterFlags) options() (options status.Options, err error) {
	options.PluginID = f.pluginID
	for _, text := range f.addrs {
		addr, err := status.ParseAddr(text)
		if err != nil {
			return options, fmt.Errorf("--addr: %w", err)
		}
		options.Addrs = append(options.Addrs, addr)
	}
	if f.tokenPath != "" {
		if options.Token, err = web.ReadToken(f.tokenPath); err != nil {
			return options, fmt.Errorf("--token-path: %w; name a file that holds the token alone", err)
		}
	}
	if options.Client, err = api.NewClient(api.DefaultConfig()); err != nil {
		return options, status.Explain(err)
	}
	return options, nil
}

func collect(ctx context.Context, options status.Options) (cluster *status.Cluster) {
	options.Progress = new(status.Progress)
	newProgress(false).during(options.Progress.String, func() { cluster = status.Collect(ctx, options) })
	return cluster
}

type printer interface{ Print(io.Writer) error }

func (f *clusterFlags) print(out io.Writer, result printer) error {
	if f.asJSON {
		return json.NewEncoder(out).Encode(result)
	}
	return result.Print(out)
}

func newStatus() *cobra.Command {
	var f clusterFlags
	cmd := &cobra.Command{
		Use: "status", Short: "Show plugins, stores and volumes, what they hold and who uses them", Args: cobra.NoArgs,
		Long: "Show plugins, stores and volumes, what they hold and who uses them.\nIt finds them through Consul and Nomad, using the CONSUL_* and NOMAD_* settings.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, err := f.options()
			if err != nil {
				return err
			}
			cluster := collect(cmd.Context(), options)
			if err := errors.Join(cmd.Context().Err(), f.print(cmd.OutOrStdout(), cluster)); err != nil {
				return err
			}
			if len(cluster.Volumes) == 0 && !slices.ContainsFunc(cluster.Instances, (*status.Instance).Answered) {
				return errors.New("no plugin answered; run its job, or give its --http-addr as --addr")
			}
			return nil
		},
	}
	f.addCluster(cmd.Flags())
	return cmd
}
