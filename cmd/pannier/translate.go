package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/spf13/pflag"
)

// addOthers adds the table of other drivers' flags.
func (f *serveFlags) addOthers(flags *pflag.FlagSet) {
	f.others = map[string]*[]string{}
	for _, other := range otherFlags {
		short := ""
		if len(other.name) == 1 {
			short = other.name
		}
		f.others[other.name] = flags.StringArrayP(other.name, short, nil, "")
		flag := flags.Lookup(other.name)
		if flag.Hidden = true; other.toggle {
			flag.NoOptDefVal = "true"
		}
	}
}

func (f *serveFlags) givenOthers() []otherFlag {
	return slices.DeleteFunc(slices.Clone(otherFlags), func(other otherFlag) bool { return !f.flags.Changed(other.name) })
}

// translate sets our flags from other drivers', and then the back end and the driver's name from what those give away.
func (f *serveFlags) translate() error {
	f.defaults, f.ignored = map[string]string{}, map[string]string{}
	foreign, clues := f.democraticPath != "", map[string][]string{}
	for _, other := range f.givenOthers() {
		if err := f.apply(other, *f.others[other.name]); err != nil {
			return fmt.Errorf("--%s %.80q %w", other.name, strings.Join(*f.others[other.name], ","), err)
		}
		if foreign = foreign || !other.logging; other.of != nil {
			clues[other.name] = other.of
		}
	}
	if level, ok := otherLevels[strings.ToLower(f.logLevel)]; ok {
		f.logLevel = level
	}
	stated := f.flags.Changed("backend")
	if err := f.chooseBackend(backendOfName(f.driverName, foreign), clues); err != nil {
		return err
	}
	if foreign && !f.flags.Changed("backend") && len(backendNames()) > 1 {
		return fmt.Errorf("the flags are another driver's, and neither they nor its name say which storage it serves; add --backend with one of: %s", strings.Join(backendNames(), ", "))
	}
	if (foreign || !stated && f.flags.Changed("backend")) && f.driverName == "" {
		f.driverName = otherNames[f.backend]
	}
	return nil
}

func (f *serveFlags) apply(other otherFlag, values []string) (err error) {
	value := last(values)
	if other.convert != nil {
		if value, err = other.convert(values); err != nil {
			return err
		}
	}
	switch ours := f.flags.Lookup(other.ours); {
	case other.key == "" && ours == nil:
		f.ignored[other.name] = other.harmless
	case value == "":
	case other.key != "":
		f.defaults[other.key] = value
	case !ours.Changed:
		if f.flags.Set(other.ours, value) != nil {
			return fmt.Errorf("is no value for --%s; see `pannier serve --help`", other.ours)
		}
	case !other.logging && !strings.EqualFold(ours.Value.String(), value):
		return fmt.Errorf("means --%s=%s, but another flag has made that %s; keep one", other.ours, value, ours.Value)
	}
	return nil
}

// backendOfName returns the back end that a driver's name gives away, or nothing. democratic-csi has no fixed name,
// so among other drivers' flags one word of it is enough.
func backendOfName(name string, foreign bool) string {
	name = strings.ToLower(name)
	words := strings.FieldsFunc(name, func(r rune) bool { return r == '.' || r == '-' })
	var found []string
	for _, backend := range backendNames() {
		if name == backend+volume.DriverSuffix || name != "" && name == otherNames[backend] {
			return backend
		}
		// local and image replace no driver, and a word such as "local" may well be part of a domain.
		if foreign && slices.Contains(words, backend) && backend != "local" && backend != "image" {
			found = append(found, backend)
		}
	}
	if len(found) != 1 {
		return ""
	}
	return found[0]
}

func (f *serveFlags) logIgnored(log hclog.Logger) {
	for _, name := range slices.Sorted(maps.Keys(f.ignored)) {
		log.Info("ignoring a flag", "flag", "--"+name, "because", f.ignored[name])
	}
}

// withTwoDashes lets a long flag have one dash, as it may in programs that use Go's flag package.
func withTwoDashes(args []string, flags *pflag.FlagSet) []string {
	args = slices.Clone(args)
	for i, arg := range args {
		if name, _, _ := strings.Cut(arg, "="); len(name) > 2 && name[0] == '-' && (name == "-help" || flags.Lookup(name[1:]) != nil) {
			args[i] = "-" + arg
		}
	}
	return args
}
