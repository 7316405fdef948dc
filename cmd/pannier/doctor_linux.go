package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pannier-csi/pannier/plugin/backend"
	"github.com/pannier-csi/pannier/plugin/doctor"
)

func newDoctor() *cobra.Command {
	var f clusterFlags
	var stores storeFlags
	var nomadDataDir string
	cmd := &cobra.Command{
		Use: doctorName, Short: "Find what is wrong on this host and in the cluster, and the commands that mend it", Args: cobra.NoArgs,
		Long: "Find what is wrong on this host and in the cluster, and the commands that mend it.\n" +
			"With --config-path it also tries each store from this host.\nIt exits 0 if nothing is wrong, 1 if something is, and 2 if it could not run.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, err := f.options()
			if err != nil {
				return err
			}
			if err := stores.chooseBackend("", nil); err != nil {
				return err
			}
			b, err := backend.Find(stores.backend)
			if err != nil {
				return err
			}
			host := doctor.Host{Name: hostName(), Root: "/", Backend: b.Name, DataDir: stores.dataDir, NomadDataDir: nomadDataDir, StoreFlags: stores.words()}
			if stores.configPath+stores.secretsPath+stores.democraticPath != "" || len(stores.dialectValues(b.Name)) > 0 {
				host.Stores = stores.checkStores
			}
			cluster := collect(cmd.Context(), options)
			var result doctor.Result
			newProgress(false).during(
				func() string { return "Examining this host, its stores and its mounts" },
				func() { result = doctor.Examine(cmd.Context(), host, cluster, options.Client) })
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			if err := f.print(cmd.OutOrStdout(), result); err != nil || len(result.Findings) == 0 {
				return err
			}
			return errFindings
		},
	}
	f.addCluster(cmd.Flags())
	stores.add(cmd.Flags())
	cmd.Flags().StringVar(&nomadDataDir, "nomad-data-dir", "", "the Nomad client's data_dir (default that of the tasks running here)")
	return cmd
}

func (f *storeFlags) checkStores(ctx context.Context) (stores []doctor.ConfiguredStore, err error) {
	driver, err := f.commandDriver()
	if err != nil {
		return nil, err
	}
	defer driver.Unmount()
	for _, health := range driver.Check(ctx) {
		store := driver.Config.Current().Stores[health.Store]
		options := store.Values["mountOptions"] + "," + store.Secrets["mountOptions"].Reveal()
		stores = append(stores, doctor.ConfiguredStore{Health: health, MountOptions: strings.Split(options, ",")})
	}
	return stores, nil
}
