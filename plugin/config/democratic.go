package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// DemocraticFlag names the file of a Democratic.
const DemocraticFlag = "driver-config-file"

// Democratic is democratic-csi's config file. Most of it says how to reach a storage appliance's API, which a node
// never does, so it is searched for the few settings that matter and not checked as a whole.
type Democratic struct {
	Path, Backend string
	// Controls says that this plugin makes volumes.
	Controls bool
}

var passwordOption = regexp.MustCompile(`(?i)(^|,)\s*pass(word2?)?\s*=`)

func (d Democratic) read(c *Config, keys Keys) error {
	empty := d.Path != ""
	err := Foreign{Paths: map[string]string{DemocraticFlag: d.Path}}.ReadSecretYAML(DemocraticFlag, func(root *yaml.Node) error {
		empty = false
		driver, driverErr := textAt(root, "driver")
		flags, err := textAt(root, "node", "mount", "mount_flags")
		if err = cmp.Or(driverErr, err); err != nil {
			return err
		}
		switch driver = strings.ToLower(driver); {
		case passwordOption.MatchString(flags):
			return errors.New("node.mount.mount_flags holds a password, which would go to any server that a volume names; move it to the volumes' secrets")
		case driver == "nfs-client" && d.Backend == "nfs", driver == "smb-client" && d.Backend == "smb":
			err = d.addShare(c, keys, root)
		case driver == "node-manual":
		case driver == "":
			return errors.New(`key "driver" is missing, so this is not democratic-csi's file; name a Pannier config with --config-path`)
		case !slices.Contains([]string{"nfs", "smb", "iscsi"}, d.Backend) || !strings.HasSuffix(driver, "-"+d.Backend):
			return fmt.Errorf("the %s back end cannot serve the volumes of the driver %.40q; only NFS, SMB and iSCSI drivers can be replaced, each with its own --backend", d.Backend, driver)
		case d.Controls:
			return fmt.Errorf("the driver %.40q makes volumes through ZFS or an appliance's API, which Pannier does not; keep democratic-csi as the controller and give Pannier --csi-mode=node", driver)
		}
		return cmp.Or(err, keys.set(c.Defaults, InStore, "mountOptions", flags))
	})
	if err == nil && empty {
		return fmt.Errorf(`--%s %s is empty, so key "driver" is missing; mend what its template reads`, DemocraticFlag, d.Path)
	}
	return err
}

// addShare makes the share of nfs-client or smb-client the default store, unless the config has one.
func (d Democratic) addShare(c *Config, keys Keys, root *yaml.Node) error {
	if _, declared := c.Stores["default"]; declared {
		return nil
	}
	names := [][2]string{{"shareHost", "server"}, {"shareBasePath", "share"}}
	if d.Controls {
		names = append(names, [][2]string{{"dirPermissionsMode", "mode"}, {"dirPermissionsUser", "uid"}, {"dirPermissionsGroup", "gid"}}...)
	}
	values := Values{}
	for _, name := range names {
		text, err := textAt(root, d.Backend, name[0])
		if text == "root" && strings.HasSuffix(name[1], "id") {
			text = "0"
		}
		if err = cmp.Or(err, keys.set(values, InStore, name[1], text)); err != nil {
			return fmt.Errorf("%s.%s: %w", d.Backend, name[0], err)
		}
	}
	if len(values) > 0 { // a node's file often has the driver's name alone
		c.Stores["default"] = Store{Values: values}
	}
	return nil
}

// textAt returns the value below a path of keys, or nothing.
func textAt(node *yaml.Node, path ...string) (text string, err error) {
	err = EachPair(node, func(name string, value *yaml.Node) (err error) {
		switch {
		case !strings.EqualFold(name, path[0]):
		case len(path) > 1:
			text, err = textAt(value, path[1:]...)
		default:
			text, err = Scalar(InStore, name, value)
		}
		return err
	})
	return text, err
}
