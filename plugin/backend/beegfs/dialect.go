package beegfs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/host"
)

const (
	flagConnAuth = "connauth-path"
	flagTLSCerts = "tlscerts-path"
	flagTemplate = "client-conf-template-path"

	usualTemplate = "/etc/beegfs/beegfs-client.conf"
	// anyHost stands for the file systems that the config does not name.
	anyHost = ""
	// leastTakeover lets a live node's heartbeat be seen to move, although BeeGFS keeps times in whole seconds.
	leastTakeover = 3 * time.Second
)

// What Config.Servers holds for a file system, beside the text of each of confFiles and grpcPort.
const (
	serverConf = "conf"
	// serverListed says that the connAuth file had an item.
	serverListed = "listed"
)

var dialect = &config.Dialect{
	Sections: []string{sectionConfig, sectionFileSystems, sectionNodes},
	Flags: []config.Flag{
		{Name: flagConnAuth, Help: "the YAML list of each file system's connAuth secret"},
		{Name: flagTLSCerts, Help: "the YAML list of each file system's TLS certificate, for stripe patterns on 8.x"},
		{Name: flagTemplate, Help: "the client conf to start from (default the host's " + usualTemplate + ", if it has one)"},
	},
	Read: readServers,
}

// readServers works out each file system's whole client configuration, so that no call has to read a file.
func readServers(c *config.Config, in config.Foreign) error {
	if c.Duration(config.TakeoverAfter) < leastTakeover {
		return fmt.Errorf("config file %s: key %q is too short for BeeGFS, which keeps times in whole seconds; give at least %s",
			in.ConfigPath, config.TakeoverAfter.Name, leastTakeover)
	}
	template, err := readTemplate(in.Paths[flagTemplate])
	if err != nil {
		return err
	}
	layers, err := readLayers(in, template)
	if err != nil {
		return err
	}
	listed, err := readByHost(in, flagConnAuth, secretBytes, keyConnAuth, keyEncoding.Name)
	if err != nil {
		return err
	}
	if len(listed) == 0 && in.Previous != nil && in.Previous.Servers[anyHost].Values[serverListed] != "" {
		return fmt.Errorf("--%s %s has lost all its secrets; mend what its template reads, or restart the plugin if that was meant", flagConnAuth, in.Paths[flagConnAuth])
	}
	certificates, err := readByHost(in, flagTLSCerts, certificate, keyTLSCert)
	if err != nil {
		return err
	}
	secrets, err := storeSecrets(c)
	if err != nil {
		return err
	}
	maps.Copy(secrets, listed)

	templateHost, _ := parseHost(template[keyHost.Name])
	hosts := slices.Concat([]string{anyHost, templateHost}, slices.Collect(maps.Keys(secrets)), slices.Collect(maps.Keys(certificates)))
	for _, l := range layers {
		hosts = append(hosts, l.host)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		values, authFile, err := settle(template, layers, name)
		if err != nil {
			return err
		}
		// A secret from a file of the host goes to no server that only a volume names.
		if secrets[name] == "" && name != anyHost && authFile != "" {
			if secrets[name], err = readHostFile(confAuthFile, authFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		c.Servers[name] = config.Store{Values: values, Secrets: config.Hide(config.Values{keyConnAuth.Name: secrets[name], keyTLSCert.Name: certificates[name]})}
	}
	if len(listed) > 0 {
		c.Servers[anyHost].Values[serverListed] = "true"
	}
	return nil
}

// storeSecrets returns the secret of each named store's file system, which has one for all its folders. It is empty
// for a file system whose stores have none.
func storeSecrets(c *config.Config) (map[string]string, error) {
	secrets := map[string]string{}
	for _, name := range c.StoreNames() {
		store := c.Stores[name]
		secret, err := secretBytes(store.Secrets)
		if err != nil {
			return nil, fmt.Errorf("the secrets of store %q: %w", name, err)
		}
		if server := store.Values.Text(keyHost); server != anyHost {
			secrets[server] = cmp.Or(secrets[server], secret)
		}
	}
	return secrets, nil
}

// readTemplate takes a missing template for an empty one if it is the usual one, which jobs name whether or not the
// host has it.
func readTemplate(path string) (conf, error) {
	path = cmp.Or(path, host.Path(usualTemplate))
	text, err := config.ReadFile(path)
	if err != nil && (!errors.Is(err, fs.ErrNotExist) || !strings.HasSuffix(path, usualTemplate)) {
		return nil, fmt.Errorf("%w; correct --%s, or leave it out", err, flagTemplate)
	}
	return parseConf(string(text)), nil
}

// settle lays the blocks for one file system over the template.
func settle(template conf, layers []layer, server string) (values config.Values, authFile string, err error) {
	_, version8 := template[confMgmtdPort8]
	settings := conf{}
	for key, value := range template {
		settings.set(key, value, false)
	}
	settings[confLogType] = "syslog" // only the kernel's log can say why a mount failed
	values = config.Values{fieldGRPCPort: "8010"}
	for _, l := range layers {
		if l.host != anyHost && l.host != server {
			continue
		}
		for _, setting := range l.settings {
			settings.set(setting[0], setting[1], version8)
		}
		maps.Copy(values, l.files)
		values[fieldGRPCPort] = cmp.Or(l.grpcPort, values[fieldGRPCPort])
	}
	for _, key := range confFiles {
		if values[key] == "" && settings[key] != "" {
			if values[key], err = readHostFile(key, settings[key]); err != nil {
				return nil, "", err
			}
		}
	}
	authFile = settings[confAuthFile]
	for _, key := range append([]string{confAuthFile, keyHost.Name, confClientPort7, confClientPort8}, confFiles...) {
		delete(settings, key)
	}
	values[serverConf] = settings.String()
	return values, authFile, nil
}

func readHostFile(key, path string) (string, error) {
	text, err := config.ReadFile(host.Path(path))
	if err != nil {
		return "", fmt.Errorf("%s in the client conf template or under %s: %w; put the file on the host, or empty that key", key, fieldConf, err)
	}
	return string(text), nil
}
