// Package config declares keys, and reads them from calls and from the config and secrets files.
package config

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// The keys at the top of the config file.
var (
	TakeoverAfter = &Key{
		Name: "takeoverAfter", Places: AtTop, Default: "60s", Parse: Duration(time.Second),
		Help: "How long this node may be silent before another takes over its single-writer volumes. It writes 12 heartbeats in that time.",
	}
	CallTimeout = &Key{
		Name: "callTimeout", Places: AtTop, Default: "100s", Parse: Duration(time.Second),
		Help: "When a call gives up. Keep it above `takeoverAfter` and below Nomad's 2 minutes.",
	}
	TopKeys = Keys{TakeoverAfter, CallTimeout}
)

// Secret is text that prints and encodes as a placeholder.
type Secret struct{ text *string }

// NewSecret wraps text.
func NewSecret(text string) Secret { return Secret{&text} }

// Reveal returns the text.
func (s Secret) Reveal() string {
	if s.text == nil {
		return ""
	}
	return *s.text
}

func (Secret) String() string { return "[secret]" }

// Secrets holds secrets by the names of their keys.
type Secrets map[string]Secret

// Hide turns values into secrets.
func Hide(values Values) Secrets {
	secrets := make(Secrets, len(values))
	for name, text := range values {
		secrets[name] = NewSecret(text)
	}
	return secrets
}

// Reveal returns the secret of k, or nothing.
func (s Secrets) Reveal(k *Key) string { return s[k.Name].Reveal() }

// Store is a named store's settings.
type Store struct {
	Values  Values
	Secrets Secrets
}

// Config is the config and secrets files at one moment. It never changes.
type Config struct {
	Values
	Stores map[string]Store
	// Servers holds what a dialect says of each server, for the stores on it, named or not.
	Servers map[string]Store
	// Defaults is what the command line says of every store. The named ones hold it already.
	Defaults Values
	// Debug says that a dialect's file asks for more in the log.
	Debug bool
}

// Store returns a named store. One that has no name, since a volume gave its address, has the defaults alone.
func (c *Config) Store(name string) Store {
	if name == "" {
		return Store{Values: c.Defaults}
	}
	return c.Stores[name]
}

// StoreNames lists the stores in order.
func (c *Config) StoreNames() []string { return slices.Sorted(maps.Keys(c.Stores)) }

// Source says where a config comes from and what it may hold.
type Source struct {
	ConfigPath, SecretsPath string // each may be empty
	Keys                    Keys
	// Dialect may be nil. It is given NodeID, and the values of its Flags.
	Dialect *Dialect
	NodeID  string
	Flags   map[string]string
	// Defaults holds the texts of keys that flags gave for every store.
	Defaults map[string]string
	// Democratic is democratic-csi's config file, if there is one.
	Democratic Democratic
	// Complete adds the back end's defaults to a config, and checks that each store is whole.
	Complete func(*Config) error
}

// Live is the last good config.
type Live struct {
	source   Source
	current  atomic.Pointer[Config]
	mu       sync.Mutex
	filled   map[string]bool // the files that declared a store when last accepted
	rejected error
	stamps   stamps // of the files when they were last read
}

// Load reads the files for the first time.
func Load(source Source) (*Live, error) {
	live := &Live{source: source}
	if err := live.Reload(); err != nil {
		return nil, err
	}
	return live, nil
}

// Current returns the config in force.
func (l *Live) Current() *Config { return l.current.Load() }

// Rejected returns why the last reload was refused, or nil if it was not.
func (l *Live) Rejected() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.rejected
}

// Reload swaps in both files together, or neither.
func (l *Live) Reload() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stamps = l.source.stamps()
	l.rejected = l.swap()
	return l.rejected
}

func (l *Live) swap() error {
	settings, err := l.read("config", l.source.ConfigPath, InStore)
	if err != nil {
		return err
	}
	secrets, err := l.read("secrets", l.source.SecretsPath, InSecrets)
	if err != nil {
		return err
	}
	next := &Config{Values: settings.top, Stores: map[string]Store{}, Servers: map[string]Store{}}
	for name, values := range settings.stores {
		next.Stores[name] = Store{Values: values, Secrets: Hide(secrets.stores[name])}
	}
	foreign := Foreign{l.source.NodeID, l.source.ConfigPath, settings.sections, l.source.paths(), l.Current()}
	if err := l.source.Dialect.read(next, l.source.Flags, foreign); err != nil {
		return err
	}
	if err := l.source.addDefaults(next); err != nil {
		return err
	}
	for name, values := range secrets.stores {
		if store, ok := next.Stores[name]; ok && store.Secrets == nil { // the dialect added it
			store.Secrets = Hide(values)
			next.Stores[name] = store
		} else if !ok && len(values) > 0 {
			return fmt.Errorf("secrets file %s: store %q is not in the config, so its secrets have no server; declare it there or %s",
				l.source.SecretsPath, name, Suggest(name, next.StoreNames()))
		}
	}
	if err := l.source.Complete(next); err != nil && l.source.ConfigPath == "" {
		return err
	} else if err != nil {
		return fmt.Errorf("config file %s: %w", l.source.ConfigPath, err)
	}
	l.filled = map[string]bool{"config": len(settings.stores)+len(settings.sections) > 0, "secrets": len(secrets.stores) > 0}
	l.current.Store(next)
	return nil
}

// paths returns the further files that were named, by their flags.
func (s Source) paths() map[string]string {
	paths := map[string]string{}
	for _, flag := range s.Dialect.AllFlags() {
		if flag.Key == nil && s.Flags[flag.Name] != "" {
			paths[flag.Name] = s.Flags[flag.Name]
		}
	}
	return paths
}

func (s Source) addDefaults(c *Config) error {
	c.Defaults = Values{}
	for name, text := range s.Defaults {
		if err := s.Keys.set(c.Defaults, InStore, name, text); err != nil {
			return fmt.Errorf("a flag that stands for a key: %w", err)
		}
	}
	if err := s.Democratic.read(c, s.Keys); err != nil {
		return err
	}
	for name, store := range c.Stores {
		store.Values = store.Values.Over(c.Defaults)
		c.Stores[name] = store
	}
	return nil
}

func (l *Live) read(what, path string, place Place) (document, error) {
	if path == "" {
		return document{}, nil
	}
	data, err := ReadFile(path)
	if err != nil {
		return document{}, fmt.Errorf("%s file: %w; check --%s-path and the template's destination", what, err, what)
	}
	doc, err := parse(data, l.source.Keys, l.source.Dialect.sectionKeys(), place)
	if err != nil {
		return document{}, fmt.Errorf("%s file %s: %w", what, path, err)
	}
	// A template whose variable or key has gone renders as nothing.
	if l.filled[what] && len(doc.stores)+len(doc.sections) == 0 {
		return document{}, fmt.Errorf("%s file %s has lost all its stores; mend what its template reads, or restart the plugin if that was meant", what, path)
	}
	return doc, nil
}

// ReadFile reads a file of at most MaxFile bytes.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, MaxFile+1))
	if len(data) > MaxFile {
		return nil, fmt.Errorf("%s is larger than the limit of 1 MiB", path)
	}
	return data, err
}
