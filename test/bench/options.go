//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

type options struct {
	plugins     []*plugin
	binary, dir string
	work        []string
	rounds      int
	loads       []load
	trees       []string
	files       int
	bigMiB      int
	withCP      bool
	standing    int
}

// load is how many volumes are mounted together, and how many calls are in flight.
type load struct{ volumes, atOnce int }

func parseOptions(args []string) (options, error) {
	var o options
	flags := pflag.NewFlagSet("bench", pflag.ContinueOnError)
	flags.SortFlags = false
	sockets := flags.StringArray("plugin", nil, "`NAME=SOCKET` of a running plugin; ratios are to the first. With none, --binary is started")
	params := flags.StringArray("param", nil, "`NAME:KEY=VALUE`, a volume parameter for one plugin")
	secrets := flags.StringArray("secret", nil, "`NAME:KEY=VALUE`, a secret for one plugin")
	contexts := flags.StringArray("context", nil, "`NAME:KEY=VALUE` of the one existing volume that a plugin is to mount, with --work lifecycle --load 1x1")
	mountFlags := flags.StringArray("mount-flag", nil, "`NAME:FLAG`, a mount flag for one plugin")
	flags.StringVar(&o.binary, "binary", "bin/pannier", "the Pannier to start")
	flags.StringVar(&o.dir, "dir", "/var/tmp", "where to put mount points, and the store of the Pannier that is started")
	flags.StringSliceVar(&o.work, "work", []string{"lifecycle", "copy", "flat", "delete"}, "what to measure")
	flags.IntVar(&o.rounds, "rounds", 5, "how often each plugin gets each piece of work")
	loads := flags.StringSlice("load", []string{"100x1", "100x16", "1000x16"}, "lifecycle: volumes x calls at once")
	flags.StringSliceVar(&o.trees, "tree", []string{"standard"}, "copy: the shape, of standard, flat, source and linked")
	flags.IntVar(&o.files, "files", 10000, "copy, delete: how many small files")
	flags.IntVar(&o.bigMiB, "big", 256, "copy: MiB in the one big file of the standard and flat trees")
	flags.BoolVar(&o.withCP, "cp", false, "copy: also time cp -a, inside a volume of the first plugin")
	flags.IntVar(&o.standing, "standing", 5000, "flat: how many volumes stay mounted")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if flags.NArg() > 0 {
		return o, fmt.Errorf("unexpected argument %q; see --help", flags.Arg(0))
	}
	if o.rounds < 1 || o.files < 1 || o.bigMiB < 0 || o.standing < fewStanding {
		return o, fmt.Errorf("--rounds and --files must be at least 1, --big 0 and --standing %d", fewStanding)
	}
	if len(*contexts) > 0 && (!slices.Equal(o.work, []string{"lifecycle"}) || !slices.Equal(*loads, []string{"1x1"})) {
		return o, errors.New("--context names one volume; add --work lifecycle --load 1x1")
	}
	var errs []error
	for _, name := range o.work {
		errs = append(errs, oneOf("work", name, works))
	}
	for _, name := range o.trees {
		errs = append(errs, oneOf("tree", name, shapes))
	}
	for _, text := range *loads {
		var l load
		if _, err := fmt.Sscanf(text+"\n", "%dx%d\n", &l.volumes, &l.atOnce); err != nil || l.volumes < 1 || l.atOnce < 1 {
			return o, fmt.Errorf("--load: cannot read %q; write it like 100x16", text)
		}
		o.loads = append(o.loads, l)
	}
	for _, text := range *sockets {
		name, socket, _ := strings.Cut(text, "=")
		if name == "" || socket == "" || o.plugin(name) != nil {
			return o, fmt.Errorf("--plugin: cannot use %q; write NAME=SOCKET, with a name of its own", text)
		}
		o.plugins = append(o.plugins, newPlugin(name, strings.TrimPrefix(socket, "unix://")))
	}
	return o, errors.Join(append(errs,
		o.each("param", *params, func(p *plugin, text string) { setPair(p.params, text) }),
		o.each("secret", *secrets, func(p *plugin, text string) { setPair(p.secrets, text) }),
		o.each("context", *contexts, func(p *plugin, text string) { setPair(p.existing, text) }),
		o.each("mount-flag", *mountFlags, func(p *plugin, text string) { p.mountFlags = append(p.mountFlags, text) }),
	)...)
}

func (o *options) plugin(name string) *plugin {
	if i := slices.IndexFunc(o.plugins, func(p *plugin) bool { return p.name == name }); i >= 0 {
		return o.plugins[i]
	}
	return nil
}

// each hands every NAME:TEXT to its plugin. The error quotes nothing, because the text may be a secret.
func (o *options) each(flag string, values []string, use func(*plugin, string)) error {
	for _, value := range values {
		name, text, _ := strings.Cut(value, ":")
		p := o.plugin(name)
		if p == nil || text == "" {
			return fmt.Errorf("--%s must start with the name of a --plugin and a colon", flag)
		}
		use(p, text)
	}
	return nil
}

func setPair(m map[string]string, text string) {
	key, value, _ := strings.Cut(text, "=")
	m[key] = value
}
