package kubevirt

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const enforcementVariable = "INFRA_STORAGE_CLASS_ENFORCEMENT"

// enforcement says which classes of the infrastructure cluster may be used.
type enforcement struct {
	all, byDefault bool
	classes        []string
	snapshots      map[string][]string // by storage class
}

func parseEnforcement(text string) (enforcement, error) {
	e := enforcement{snapshots: map[string][]string{}}
	var root yaml.Node
	err := yaml.Unmarshal([]byte(text), &root)
	if err == nil && len(root.Content) == 0 {
		return enforcement{all: true, byDefault: true}, nil
	}
	if err == nil {
		err = config.EachField(root.Content[0], config.AtTop, []string{"allowAll", "allowDefault", "allowList", "storageSnapshotMapping"}, e.set)
	}
	if err != nil {
		return e, fmt.Errorf("$%s: %w", enforcementVariable, err)
	}
	return e, nil
}

func (e *enforcement) set(name string, value *yaml.Node) (err error) {
	switch name {
	case "allowAll":
		e.all, err = readSwitch(name, value)
	case "allowDefault":
		e.byDefault, err = readSwitch(name, value)
	case "allowList":
		e.classes, err = readNames(name, value)
	default:
		err = config.EachItem(value, e.addMapping)
	}
	return err
}

func (e *enforcement) addMapping(item *yaml.Node) error {
	lists := map[string][]string{}
	err := config.EachField(item, config.AtTop, []string{"storageClasses", "volumeSnapshotClasses"}, func(name string, value *yaml.Node) (err error) {
		lists[name], err = readNames(name, value)
		return err
	})
	for _, class := range lists["storageClasses"] {
		e.snapshots[class] = append(e.snapshots[class], lists["volumeSnapshotClasses"]...)
	}
	return err
}

func readSwitch(name string, value *yaml.Node) (bool, error) {
	text, err := config.Scalar(config.AtTop, name, value)
	if err != nil || text == "" {
		return false, err
	}
	if text, err = config.Bool(text); err != nil {
		return false, fmt.Errorf("key %q %w", name, err)
	}
	return text == "true", nil
}

func readNames(name string, value *yaml.Node) (names []string, err error) {
	err = config.EachItem(value, func(item *yaml.Node) error {
		text, err := config.Scalar(config.AtTop, name, item)
		if err == nil && !isName(text) {
			err = errors.New("an item of " + name + " is not the name of a class; write it as kubectl shows it")
		}
		names = append(names, text)
		return err
	})
	return names, err
}

func choices(names []string) string {
	if len(names) == 0 {
		return "ask the infrastructure cluster's administrator to allow one"
	}
	return "use one of: " + strings.Join(names, ", ")
}

func (e enforcement) checkClass(class string) error {
	switch {
	case e.all, class == "" && e.byDefault, slices.Contains(e.classes, class):
		return nil
	case class == "":
		return volume.Invalid.Errorf("$%s does not allow the default storage class, so %s is needed; %s", enforcementVariable, keyClass.Name, choices(e.classes))
	}
	return volume.Invalid.Errorf("$%s does not allow the storage class %q; %s", enforcementVariable, class, choices(e.classes))
}

// snapshotClass returns the class for a snapshot of a disk of that storage class. None means the default.
func (e enforcement) snapshotClass(storageClass, wanted string) (string, error) {
	switch mapped := e.snapshots[storageClass]; {
	case e.all, slices.Contains(mapped, wanted):
		return wanted, nil
	case e.byDefault: // as kubevirt-csi-driver does, whose snapshot classes may name any
		return "", nil
	default:
		return "", volume.Invalid.Errorf("$%s does not allow %s = %q for the storage class %q; %s",
			enforcementVariable, keySnapshotClass.Name, wanted, storageClass, choices(mapped))
	}
}
