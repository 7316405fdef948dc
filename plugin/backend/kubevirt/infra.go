package kubevirt

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pannier-csi/pannier/plugin/backend/kubevirt/kubeapi"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/pace"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Controller keeps volumes as DataVolumes, and plugs them into VMs. All its state is in the infrastructure cluster.
type Controller struct {
	opts    share.Options
	keys    config.Keys
	api     *kubeapi.Client
	allowed enforcement
	locks   volume.Locks
	health  atomic.Pointer[volume.Health]
}

var (
	_ volume.Controller = (*Controller)(nil)
	_ volume.Attacher   = (*Controller)(nil)
)

// NewController checks the settings and the credentials. It sends nothing.
func NewController(opts share.Options) (*Controller, error) {
	c := &Controller{opts: opts, keys: opts.Backend.AllKeys()}
	c.api = kubeapi.New(func() string { return settingsOf(opts.Config.Current()).Text(KeyKubeconfig) })
	var err error
	if c.allowed, err = parseEnforcement(os.Getenv(enforcementVariable)); err != nil {
		return nil, err
	}
	_, err = c.infra()
	return c, err
}

var defaultStore = layout.KeyStore.Default

func settingsOf(c *config.Config) config.Values {
	return c.Stores[defaultStore].Values.Over(c.Defaults)
}

// infra is the infrastructure cluster as the config describes it at the start of a call.
type infra struct {
	*Controller
	config                              *config.Config
	settings                            config.Values
	server, namespace, selector, prefix string
}

func (c *Controller) infra() (infra, error) {
	in := infra{Controller: c, config: c.opts.Config.Current()}
	in.settings = settingsOf(in.config)
	in.selector, in.prefix = in.settings.Text(KeyLabels), in.settings.Text(KeyPrefix)
	if in.selector == "" {
		return in, volume.Refused.Errorf("%s is not set, so this cluster's disks cannot be told from others; "+
			"set it in the store %q or with --infra-cluster-labels, such as cluster=prod", KeyLabels.Name, defaultStore)
	}
	var err error
	if in.server, in.namespace, err = c.api.Check(); err != nil {
		return in, volume.Refused.Errorf("%s (--infra-cluster-kubeconfig): %w", KeyKubeconfig.Name, err)
	}
	if in.namespace = cmp.Or(in.settings.Text(KeyNamespace), in.namespace); !isName(in.namespace) {
		return in, volume.Refused.Errorf("the VMs' namespace is not known; set %s in the store %q, or --infra-cluster-namespace", KeyNamespace.Name, defaultStore)
	}
	return in, nil
}

// lock is infra for a call that changes the named thing. Other processes are kept out by the objects' versions.
func (c *Controller) lock(ctx context.Context, name string) (in infra, unlock func(), err error) {
	if in, err = c.infra(); err != nil {
		return in, nil, err
	}
	if unlock, err = c.locks.Lock(ctx, name); err != nil {
		err = volume.TimedOut.Errorf("%.200q is still busy with an earlier call; try again", name)
	}
	return in, unlock, err
}

func (in infra) path(r resource, names ...string) string {
	root := "/apis/" + r.apiVersion()
	if r.group == "" {
		root = "/api/" + r.version
	}
	return path.Join(root, "namespaces", in.namespace, r.plural, path.Join(names...))
}

func (in infra) labels() map[string]string {
	labels := map[string]string{}
	for pair := range strings.SplitSeq(in.selector, ",") {
		name, value, _ := strings.Cut(pair, "=")
		labels[name] = value
	}
	return labels
}

func (in infra) labelled(meta kubeapi.Meta) bool {
	for name, value := range in.labels() {
		if has, ok := meta.Labels[name]; !ok || has != value {
			return false
		}
	}
	return true
}

func (in infra) overhead() float64 {
	part, _ := strconv.ParseFloat(in.settings.Text(keyOverhead), 64) // the key has checked it
	return part
}

// withStore lays a volume's values over those of its store.
func (in infra) withStore(values config.Values) config.Values {
	return values.Over(in.config.Stores[values.Text(layout.KeyStore)].Values)
}

// readParameters checks a call's parameters, and the store that they name.
func (in infra) readParameters(parameters map[string]string) (config.Values, error) {
	values, err := in.keys.Read(config.InParameters, parameters)
	if err != nil {
		return nil, err
	}
	name := values.Text(layout.KeyStore)
	store, known := in.config.Stores[name]
	if !known {
		return nil, volume.Invalid.Errorf("store %q is not in the config; %s", name, config.Suggest(name, in.config.StoreNames()))
	}
	for _, key := range pluginKeys {
		if store.Values.Has(key) && store.Values.Text(key) != in.settings.Text(key) {
			return nil, volume.Invalid.Errorf("store %q has its own %s, which holds for the whole plugin; move it to the store %q, or run another plugin",
				name, key.Name, defaultStore)
		}
	}
	return values, nil
}

// notYetError is the error of a step that has to be tried again. It says what is awaited.
type notYetError struct{ error }

func (e notYetError) Unwrap() error { return e.error }

func awaiting(format string, args ...any) error {
	return notYetError{volume.TimedOut.Errorf(format, args...)}
}

// retry repeats step for as long as it awaits something, loses a race or finds the server away, and ctx lasts.
func retry(ctx context.Context, step func() error) error {
	var last error
	for pause := 20 * time.Millisecond; ; pause = min(pause*3/2, time.Second) {
		err := step()
		if _, early := errors.AsType[notYetError](err); !early && !kubeapi.Passing(err) {
			return err
		}
		// A request that the deadline cut short says less than the one before it.
		if deadline, _ := ctx.Deadline(); last == nil || ctx.Err() == nil && time.Until(deadline).Abs() > 10*time.Millisecond {
			last = err
		}
		if !pace.Sleep(ctx, pause) {
			return last
		}
	}
}

// fetch is retry for a step with a result.
func fetch[T any](ctx context.Context, step func() (T, error)) (result T, err error) {
	err = retry(ctx, func() (err error) {
		result, err = step()
		return err
	})
	return result, err
}
