package main

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/pannier-csi/pannier/plugin/share"
)

func newRelease() *cobra.Command {
	var f scopeFlags
	var force bool
	cmd := &cobra.Command{
		Use: "release <node ID>", Short: "Drop the holds of a node that is gone for good", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return f.run(func(driver *share.Driver, scope share.Scope) error {
				holds, err := driver.Release(cmd.Context(), scope, args[0], force)
				if len(holds) == 0 && err == nil {
					fmt.Fprintf(cmd.OutOrStdout(), "Node %s has no holds. `pannier status` shows who has each volume.\n", args[0])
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
