package main

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pannier-csi/pannier/plugin/share"
)

// scopeFlags choose the stores that `trash` and `release` work on.
type scopeFlags struct {
	storeFlags
	store  string
	params []string
}

func (f *scopeFlags) addAll(flags *pflag.FlagSet) {
	f.add(flags)
	flags.StringVar(&f.store, "store", "", "work on this store alone (default all that the config and --data-dir know)")
	flags.StringArrayVar(&f.params, "param", nil, "key=value of an address given inline, such as server=nas.example.com; may be repeated")
}

// run gives do a driver and the scope, and unmounts what it mounted.
func (f *scopeFlags) run(do func(*share.Driver, share.Scope) error) error {
	scope := share.Scope{Store: f.store, Parameters: map[string]string{}}
	for _, param := range f.params {
		key, value, found := strings.Cut(param, "=")
		if !found {
			return fmt.Errorf("--param %q has no value; write key=value", param)
		}
		scope.Parameters[key] = value
	}
	driver, err := f.commandDriver()
	if err != nil {
		return err
	}
	defer driver.Unmount()
	scope.Known = f.knownStores(driver.Backend)
	return do(driver, scope)
}
