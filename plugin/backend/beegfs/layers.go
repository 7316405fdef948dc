package beegfs

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/pannier-csi/pannier/plugin/config"
)

// The keys of beegfs-csi-driver's config file.
const (
	sectionConfig      = "config"
	sectionFileSystems = "fileSystemSpecificConfigs"
	sectionNodes       = "nodeSpecificConfigs"
	fieldNodes         = "nodeList"
	fieldConf          = "beegfsClientConf"
	fieldGRPCPort      = "grpcPort"
)

// lists are the fields whose items become the lines of a file. That file's key in the conf is the field's name and "File".
var lists = map[string]func(string) error{
	"connInterfaces": checkInterface, "connRDMAInterfaces": checkInterface, "connNetFilter": checkSubnet, "connTcpOnlyFilter": checkSubnet,
}

// 8.x lets a line narrow an interface down by address and IP version, in further words.
var interfaceLine = regexp.MustCompile(`^[!-"$-~][ -~]{0,200}$`)

func checkInterface(text string) error {
	if !interfaceLine.MatchString(text) {
		return errors.New("is not a network interface; write its name, such as ib0")
	}
	return nil
}

func checkSubnet(text string) error {
	_, prefixErr := netip.ParsePrefix(text)
	if addr, err := netip.ParseAddr(text); prefixErr != nil && (err != nil || addr.Zone() != "") {
		return errors.New("is not a subnet; write one such as 192.0.2.0/24")
	}
	return nil
}

// layer is one `config` block.
type layer struct {
	host     string // empty if it is for every file system
	grpcPort string
	settings [][2]string
	files    map[string]string
}

// layerReader collects the blocks that apply to one node.
type layerReader struct {
	nodeID   string
	template conf
	layers   []layer
}

// readLayers returns the blocks for this node, each winning over those before it. The order is the one that
// beegfs-csi-driver's code applies, not its manual's: a file system's block wins over a node's general one.
func readLayers(in config.Foreign, template conf) ([]layer, error) {
	r := &layerReader{nodeID: in.NodeID, template: template}
	for _, name := range []string{sectionConfig, sectionFileSystems, sectionNodes} {
		if node := in.Sections[name]; node != nil {
			if err := r.section(name, node); err != nil {
				return nil, fmt.Errorf("config file %s: %w", in.ConfigPath, err)
			}
		}
	}
	slices.SortStableFunc(r.layers, func(a, b layer) int { return min(len(a.host), 1) - min(len(b.host), 1) })
	return r.layers, nil
}

func (r *layerReader) section(name string, node *yaml.Node) error {
	switch name {
	case sectionFileSystems:
		return config.EachItem(node, r.fileSystem)
	case sectionNodes:
		return config.EachItem(node, r.node)
	}
	l, err := r.block(node)
	r.layers = append(r.layers, l)
	return err
}

func (r *layerReader) fileSystem(item *yaml.Node) error {
	var l layer
	var host string
	err := config.EachField(item, config.InStore, []string{keyHost.Name, sectionConfig}, func(name string, node *yaml.Node) (err error) {
		if name == sectionConfig {
			l, err = r.block(node)
		} else {
			host, err = config.Scalar(config.InStore, name, node)
		}
		return err
	})
	if err != nil {
		return err
	}
	if l.host, err = parseHost(host); err != nil {
		return fmt.Errorf("key %q: %.80q %w", keyHost.Name, host, err)
	}
	r.layers = append(r.layers, l)
	return nil
}

// node checks the blocks of other nodes too, so that a mistake shows on whichever node first reads the file.
func (r *layerReader) node(item *yaml.Node) error {
	own := layerReader{template: r.template}
	var nodes []string
	err := config.EachField(item, config.InStore, []string{fieldNodes, sectionConfig, sectionFileSystems}, func(name string, node *yaml.Node) (err error) {
		if name != fieldNodes {
			return own.section(name, node)
		}
		nodes, err = texts(name, node, func(string) error { return nil })
		return err
	})
	if slices.Contains(nodes, r.nodeID) {
		r.layers = append(r.layers, own.layers...)
	}
	return err
}

func (r *layerReader) block(node *yaml.Node) (layer, error) {
	l := layer{files: map[string]string{}}
	names := append([]string{fieldConf, fieldGRPCPort}, slices.Sorted(maps.Keys(lists))...)
	err := config.EachField(node, config.InStore, names, func(name string, node *yaml.Node) (err error) {
		switch name {
		case fieldConf:
			return config.EachPair(node, func(key string, node *yaml.Node) error { return l.addSetting(key, node, r.template) })
		case fieldGRPCPort:
			if l.grpcPort, err = config.Scalar(config.InStore, name, node); err != nil || l.grpcPort == "" {
				return err
			}
			if port, err := strconv.ParseUint(l.grpcPort, 10, 16); err != nil || port == 0 {
				return fmt.Errorf("key %q: %.80q is not a port; write a number from 1 to 65535", name, l.grpcPort)
			}
			return nil
		}
		items, err := texts(name, node, lists[name])
		for _, item := range items {
			l.files[name+"File"] += item + "\n"
		}
		return err
	})
	return l, err
}

func (l *layer) addSetting(key string, node *yaml.Node, template conf) error {
	value, err := config.Scalar(config.InStore, key, node)
	if err == nil {
		key, value, err = checkSetting(key, value, template)
	}
	if err == nil && !slices.Contains(confDropped, key) {
		l.settings = append(l.settings, [2]string{key, value})
	}
	return err
}

func texts(name string, list *yaml.Node, check func(string) error) (items []string, err error) {
	err = config.EachItem(list, func(node *yaml.Node) error {
		text, err := config.Scalar(config.InStore, name, node)
		if err != nil {
			return err
		}
		if err := check(text); err != nil {
			return fmt.Errorf("key %q: %.80q %w", name, text, err)
		}
		items = append(items, text)
		return nil
	})
	return items, err
}
