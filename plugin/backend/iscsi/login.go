package iscsi

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/host"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// The exit codes of iscsiadm.
const (
	noTransport   = 12
	sessionExists = 15
	loginRefused  = 19
	noDaemon      = 20
	nothingFound  = 21
	badSecret     = 24
)

// iscsiadm runs the host's, which matches its iscsid. The exit code harmless is no failure.
func iscsiadm(ctx context.Context, harmless int, args ...string) error {
	_, err := host.Tool{Name: "iscsiadm", Args: args}.Run(ctx)
	exit, ended := errors.AsType[*host.ExitError](err)
	if !ended {
		return err
	}
	switch exit.Code {
	case harmless:
		return nil
	case badSecret:
		return volume.Denied.Errorf("bad credentials: the target refused the login; check the CHAP secrets, and that it admits this node's initiator name")
	case loginRefused:
		return volume.Denied.Errorf("the server has no such target, or refused the login; check iqn and the CHAP secrets")
	case noDaemon:
		return volume.Unsupported.Errorf(`iscsid does not answer; start it on the host (systemctl enable --now iscsid), and give a plugin in a container network_mode = "host"`)
	case noTransport:
		return volume.Unsupported.Errorf("the kernel module iscsi_tcp is missing; run `modprobe iscsi_tcp` on the host")
	}
	return volume.Unreachable.Errorf("the target is unreachable: %w; check its server, and iscsid's log", err)
}

// settings are the lines of a node record.
type settings map[string]config.Secret

const patienceSetting = "node.session.timeo.replacement_timeout"

var tunable = regexp.MustCompile(`^node\.(session|conn\[0\])\.[\w.]{1,80}$`)

func isTunable(name string) bool {
	return tunable.MatchString(name) && !strings.HasSuffix(name, ".address") && !strings.HasSuffix(name, ".port")
}

// settingsIn reads back from a record what a login to another portal of the same target needs.
func settingsIn(file string) (settings, error) {
	text, err := os.ReadFile(file)
	s := settings{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " = ")
		if (isTunable(name) || name == "iface.initiatorname" || name == "node.startup") && value != "" && value != "<empty>" {
			s[name] = config.NewSecret(value)
		}
	}
	return s, err
}

// loginSettings returns what a login needs beyond the host's iscsid.conf.
func loginSettings(secrets config.Secrets, given map[string]string, initiatorName string) (settings, error) {
	all := settings{}
	for name, value := range given {
		name, isSetting := strings.CutPrefix(strings.TrimSpace(name), settingPrefix)
		if !isSetting || name == "node.startup" {
			continue
		}
		if _, err := parseSetting(value); err != nil || !isTunable(name) {
			return nil, volume.Invalid.Errorf("secrets: a node-db key is not one line of a node.session or node.conn[0] setting, or would lead to another server; remove it")
		}
		all[name] = config.NewSecret(value)
	}
	// The plugin logs in when a job needs the disk, and asks for that LUN alone.
	all["node.startup"], all["node.conn[0].startup"], all["node.session.scan"] = config.NewSecret("manual"), config.NewSecret("manual"), config.NewSecret("manual")
	for _, key := range chapKeys {
		if secrets.Reveal(key) != "" {
			all[key.Aliases[0]], all[authPrefix+"authmethod"] = secrets[key.Name], config.NewSecret("CHAP")
		}
	}
	if initiatorName != "" {
		all["iface.initiatorname"] = config.NewSecret(initiatorName)
	}
	return all, checkCHAP(secrets)
}

func recordArgs(iqn, portal string, more ...string) []string {
	return append([]string{"--mode=node", "--targetname=" + iqn, "--portal=" + portal}, more...)
}

// login writes the settings into the record itself, since iscsiadm would take them only as arguments.
func login(ctx context.Context, iqn, portal string, s settings) error {
	// A record that discovery made, or a login that was cut short, would keep its old settings.
	if len(records(iqn, portal)) > 0 {
		if err := forget(ctx, iqn, portal); err != nil {
			return err
		}
	}
	if err := iscsiadm(ctx, 0, recordArgs(iqn, portal, "--op=new")...); err != nil {
		return err
	}
	found := records(iqn, portal)
	if len(found) != 1 {
		return volume.Unsupported.Errorf("cannot find the record that iscsiadm made in /etc/iscsi/nodes or /var/lib/iscsi/nodes; give a plugin in a container the host's / at /host")
	}
	if err := s.writeInto(found[0]); err != nil {
		return fmt.Errorf("cannot write open-iscsi's record: %w", err)
	}
	return iscsiadm(ctx, sessionExists, recordArgs(iqn, portal, "--login")...)
}

func forget(ctx context.Context, iqn, portal string) error {
	return iscsiadm(ctx, nothingFound, recordArgs(iqn, portal, "--op=delete")...)
}

// records finds a target's files, which are named <address>,<port>, or lie in a folder <address>,<port>,<group tag>.
func records(iqn, portal string) (found []string) {
	address, port, _ := net.SplitHostPort(portal)
	for _, dir := range []string{"/etc/iscsi/nodes", "/var/lib/iscsi/nodes"} {
		for _, pattern := range []string{"", ",*/*"} {
			files, _ := filepath.Glob(filepath.Join(host.Path(dir), iqn, address+","+port+pattern))
			found = append(found, files...)
		}
		if len(found) > 0 { // on some hosts one is a link to the other
			break
		}
	}
	return found
}

func (s settings) writeInto(file string) error {
	old, err := os.ReadFile(file)
	if err := errors.Join(err, os.Chmod(file, 0o600)); err != nil {
		return err
	}
	// The host's own CHAP secrets and those of the volume must not be mixed.
	_, chap := s[authPrefix+"username"]
	var text strings.Builder
	for line := range strings.Lines(string(old)) {
		name, _, _ := strings.Cut(line, " ")
		if _, replaced := s[name]; !replaced && (!chap || !strings.HasPrefix(name, authPrefix+"username") && !strings.HasPrefix(name, authPrefix+"password")) {
			text.WriteString(line)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s)) {
		text.WriteString(name + " = " + s[name].Reveal() + "\n")
	}
	return os.WriteFile(file, []byte(text.String()), 0o600)
}
