package iscsi

import (
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const maxPortals = 16

var errPortal = errors.New("is not a portal; write a host name or an IP address with any port, such as 192.0.2.7:3260 or [2001:db8::7]:3260")

// parsePortals takes a list in any of the ways that it is written in volume files.
func parsePortals(text string) (string, error) {
	if strings.HasPrefix(text, `["`) || strings.HasPrefix(text, `['`) || text == "[]" {
		text = strings.TrimSuffix(text[1:], "]")
	}
	var portals []string
	for _, field := range strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(`,"'`, r) || unicode.IsSpace(r) }) {
		if _, err := strconv.ParseUint(field, 10, 16); err == nil && len(portals) > 0 {
			continue // the group tag, as iscsiadm prints it
		}
		host, port, err := net.SplitHostPort(field)
		if err != nil {
			host, port = field, "3260"
		}
		number, portErr := strconv.ParseUint(port, 10, 16)
		if host, err = mount.Host(host); err != nil || portErr != nil || number == 0 {
			return "", errPortal
		}
		portals = append(portals, net.JoinHostPort(host, strconv.FormatUint(number, 10)))
	}
	if len(portals) > maxPortals {
		return "", errors.New("has more than 16 portals, which is the limit")
	}
	return strings.Join(portals, ","), nil
}

func portalsOf(values config.Values) []string {
	portals := strings.FieldsFunc(values.Text(keyPortal)+","+values.Text(keyPortals), func(r rune) bool { return r == ',' })
	slices.Sort(portals)
	return slices.Compact(portals)
}

// lun is where a disk is. Its text is a node's link, and the ID of a volume that was created from an existing LUN.
type lun struct {
	portals     []string
	iqn, number string
}

const scheme = "iscsi://"

func (l lun) String() string {
	return scheme + strings.Join(l.portals, ",") + "/" + l.iqn + "/" + l.number
}

var addressKeys = config.Keys{keyPortal, keyPortals, keyIQN, keyLUN}

func lunOf(values config.Values) (lun, error) {
	l := lun{portalsOf(values), values.Text(keyIQN), values.Text(keyLUN)}
	if len(l.portals) == 0 || l.iqn == "" {
		return l, volume.Invalid.Errorf("an existing LUN needs both keys, portal and iqn; add the one that is missing")
	}
	return l, nil
}

func lunAt(portals, iqn, number string) (lun, error) {
	values, err := addressKeys.Read(config.InContext, map[string]string{keyPortals.Name: portals, keyIQN.Name: iqn, keyLUN.Name: number})
	if err != nil {
		return lun{}, err
	}
	return lunOf(values)
}

func parseLink(text string) (lun, error) {
	fields := strings.Split(strings.TrimPrefix(text, scheme), "/")
	if len(fields) != 3 {
		return lun{}, volume.Invalid.Errorf("ID %.200q is not of the form iscsi://<portals>/<iqn>/<lun>; write it so, or give those keys in the context", text)
	}
	return lunAt(fields[0], fields[1], fields[2])
}

// existing returns the LUN of a volume that Pannier did not make.
func existing(id string, values config.Values, c *config.Config) (lun, error) {
	switch {
	case values.Has(keyIQN):
		if name := values[layout.KeyStore.Name]; name != "" && len(portalsOf(values)) == 0 {
			values = values.Over(c.Stores[name].Values)
		}
		return lunOf(values)
	case strings.HasPrefix(id, scheme):
		return parseLink(id)
	}
	return lun{}, volume.NotFound.Errorf("volume %.200q is not one that Pannier created, and its context names no target; "+
		"to register an existing LUN, give portal, iqn and lun in the `context` block", id)
}

// storeOf returns the store, the named one if it fits, that has all of the LUN's portals. No other gets its secrets.
func (l lun) storeOf(c *config.Config, name string) config.Store {
	for _, name := range append([]string{name}, c.StoreNames()...) {
		own := portalsOf(c.Stores[name].Values)
		if !slices.ContainsFunc(l.portals, func(portal string) bool { return !slices.Contains(own, portal) }) {
			return c.Stores[name]
		}
	}
	return config.Store{}
}
