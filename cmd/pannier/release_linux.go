package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/status"
)

func newRelease() *cobra.Command {
	var f scopeFlags
	var force bool
	cmd := &cobra.Command{
		Use: "release <node ID>", Short: "Drop the holds of a node that is gone for good", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return f.run(func(driver *share.Driver, scope share.Scope) error {
				holds, others, err := driver.Release(cmd.Context(), scope, args[0], force)
				if len(holds) == 0 && err == nil {
					// Nomad and status show a node by its name, or by the start of its ID.
					if at := slices.IndexFunc(others, func(id string) bool { return strings.HasPrefix(id, args[0]) }); at >= 0 && len(args[0]) == len(status.Short(others[at])) {
						return fmt.Errorf("%q is only the start of a node ID; give all of it, which may be %q", args[0], others[at])
					}
					fmt.Fprintf(cmd.OutOrStdout(), "No hold in the stores of --backend=%s has the node ID %q.\n", f.backend, args[0])
					if len(others) > 0 {
						fmt.Fprintf(cmd.OutOrStdout(), "The IDs that have holds are %q. `pannier status` shows who has each volume.\n", others)
					}
				}
				var alive error
				for _, hold := range holds {
					verb := "Released"
					if hold.Kept {
						verb = "Kept"
						alive = fmt.Errorf("node %s is alive, so it keeps its holds; stop its jobs, or pass --force if you are sure that nothing uses the volumes", args[0])
					}
					fmt.Fprintf(cmd.OutOrStdout(), "%s the hold on %q in store %q (last heartbeat %s)\n", verb, hold.Name, hold.Store, humanize.Time(hold.LastSeen))
				}
				return errors.Join(alive, err)
			})
		},
	}
	f.addAll(cmd.Flags())
	cmd.Flags().BoolVar(&force, "force", false, "drop the holds even if the node is alive")
	return cmd
}
