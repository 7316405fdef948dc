package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync/atomic"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/pannier-csi/pannier/plugin/backend/kubevirt"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/share"
)

// bin is a back end's trash.
type bin struct {
	disposer
	// tally stays at nothing for a back end whose volumes are not files.
	tally *share.Tally
}

type disposer interface {
	Restore(context.Context, share.TrashItem) error
	Purge(context.Context, share.TrashItem) error
}

func (b bin) removed() string {
	return english.Plural(int(b.tally.Removed.Load()), "file", "") + " removed"
}

// withTrash gives do what is in the trash, and why that is not all. It may leave out what none of the words names.
// reclaim also removes what crashes have left.
func (f *scopeFlags) withTrash(ctx context.Context, words []string, reclaim bool, do func(bin, []share.TrashItem, error) error) error {
	if err := f.chooseBackend("", nil); err != nil {
		return err
	}
	if f.backend != kubevirt.Backend.Name {
		return f.run(func(driver *share.Driver, scope share.Scope) error {
			b := bin{driver, &driver.Tally}
			var items []share.TrashItem
			var err error
			newProgress(false).during(
				func() string { return "Reading the trash: " + english.Plural(int(b.tally.Read.Load()), "item", "") },
				func() { items, err = driver.Trash(ctx, scope, words...) })
			if err == nil && reclaim {
				newProgress(true).during(
					func() string { return "Purging what has expired: " + b.removed() },
					func() { err = driver.Reclaim(ctx, scope) })
			}
			return do(b, items, err)
		})
	}
	if f.store != "" || len(f.params) > 0 {
		return errors.New("the kubevirt back end has one trash for all its stores; remove --store and --param")
	}
	b, live, err := f.load()
	if err != nil {
		return err
	}
	controller, err := kubevirt.NewController(share.Options{Backend: b.Backend, Config: live, Log: hclog.NewNullLogger()})
	if err != nil {
		return err
	}
	items, err := controller.Trash(ctx)
	return do(bin{controller, new(share.Tally)}, items, err)
}

func newTrash() *cobra.Command {
	var f scopeFlags
	var asJSON, all bool
	// A store that cannot be read does not keep the command from working on the others.
	withItems := func(do func(*cobra.Command, bin, []share.TrashItem, []string) error) func(*cobra.Command, []string) error {
		return func(cmd *cobra.Command, args []string) error {
			return f.withTrash(cmd.Context(), args, all, func(driver bin, items []share.TrashItem, err error) error {
				if err != nil && len(items) == 0 {
					return err
				}
				return errors.Join(do(cmd, driver, items, args), err)
			})
		}
	}
	list := &cobra.Command{
		Use: "list", Short: "List what can be restored", Args: cobra.NoArgs,
		RunE: withItems(func(cmd *cobra.Command, _ bin, items []share.TrashItem, _ []string) error {
			return printTrash(cmd.OutOrStdout(), f.backend, items, asJSON)
		}),
	}
	list.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	restore := &cobra.Command{
		Use: "restore <ID or name>", Short: "Bring a deleted volume or snapshot back under its old ID", Args: cobra.ExactArgs(1),
		RunE: withItems(func(cmd *cobra.Command, driver bin, items []share.TrashItem, args []string) error {
			return restoreItem(cmd.Context(), cmd.OutOrStdout(), driver, items, args[0])
		}),
	}
	purge := &cobra.Command{
		Use: "purge (<ID or name>... | --all)", Short: "Remove deleted volumes and snapshots for good",
		Args: func(_ *cobra.Command, args []string) error {
			if all == (len(args) > 0) {
				return errors.New("say what to purge: either IDs or names from `pannier trash list`, or --all")
			}
			return nil
		},
		RunE: withItems(func(cmd *cobra.Command, driver bin, items []share.TrashItem, args []string) error {
			return purgeItems(cmd.Context(), cmd.OutOrStdout(), driver, items, args)
		}),
	}
	purge.Flags().BoolVar(&all, "all", false, "purge everything, what is retained or archived too")
	cmd := &cobra.Command{
		Use: "trash", Short: "List, restore or purge deleted volumes and snapshots",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("unknown command %q; %s", args[0], config.Suggest(args[0], []string{"list", "restore", "purge"}))
			}
			return cmd.Help()
		},
	}
	f.addAll(cmd.PersistentFlags())
	cmd.AddCommand(list, restore, purge)
	return cmd
}

func printTrash(out io.Writer, backend string, items []share.TrashItem, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(out).Encode(append([]share.TrashItem{}, items...))
	}
	if len(items) == 0 {
		_, err := fmt.Fprintf(out, "The trash is empty (for --backend=%s).\n", backend)
		return err
	}
	buffered := bufio.NewWriter(out) // the table writes each cell by itself
	table := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tKIND\tSTORE\tDELETED\tEXPIRES\tID")
	for _, item := range items {
		expires := "never"
		if !item.Expires.IsZero() {
			expires = humanize.Time(item.Expires)
		}
		name := strconv.Quote(item.Name) // a name may hold control characters
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", name[1:len(name)-1], item.Kind, item.Store, humanize.Time(item.Deleted), expires, item.ID)
	}
	_ = table.Flush() // buffered keeps the error
	return buffered.Flush()
}

func restoreItem(ctx context.Context, out io.Writer, driver bin, items []share.TrashItem, word string) error {
	item, err := share.PickTrash(items, word)
	if err == nil {
		err = driver.Restore(ctx, item)
	}
	if err != nil {
		return err
	}
	mend := "Give it back to Nomad with `nomad volume register` and\n  external_id"
	if item.Kind == "snapshot" {
		mend = "Make a volume from it with `nomad volume create` and\n  snapshot_id"
	}
	_, err = fmt.Fprintf(out, "Restored %s %q. %s = %q\n", item.Kind, item.Name, mend, item.ID)
	return err
}

func purgeItems(ctx context.Context, out io.Writer, driver bin, items []share.TrashItem, words []string) error {
	chosen := items
	if len(words) > 0 {
		chosen = nil
	}
	for _, word := range words { // all are checked before any is removed
		item, err := share.PickTrash(items, word)
		if err != nil {
			return err
		}
		chosen = append(chosen, item)
	}
	var failures []error
	var purged atomic.Int64
	shown := newProgress(true)
	shown.during(func() string { return fmt.Sprintf("Purged %d of %d, %s", purged.Load(), len(chosen), driver.removed()) }, func() {
		for i, item := range chosen {
			shown.aside(func() { fmt.Fprintf(out, "Purging %s %q (%d of %d)\n", item.Kind, item.Name, i+1, len(chosen)) })
			err := driver.Purge(ctx, item)
			if failures = append(failures, err); ctx.Err() != nil {
				return
			}
			if err == nil {
				purged.Add(1)
			}
		}
	})
	return errors.Join(failures...)
}
