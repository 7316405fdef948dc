// Package disk looks after volumes that are devices: it identifies, formats, mounts, grows and releases them for every
// back end whose storage is a disk.
package disk

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/pace"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Connector is what is particular to one kind of disk on a node. Every method can be repeated. Calls for one link
// come one at a time, and one that fails as Unreachable is tried again until the caller's time is up.
type Connector interface {
	// Plan checks a request and returns its link: text that is enough to find and release the device, after a restart
	// too. It is written to disk, so it holds no secret. Plan connects nothing.
	Plan(ctx context.Context, req Request) (link string, err error)
	// Connect makes the device appear, and checks that it is the one asked for.
	Connect(ctx context.Context, link string, req Request) (Device, error)
	// Find returns the kernel's name of the device, or nothing if it is not connected.
	Find(link string) (name string, err error)
	// Rescan makes the kernel read the device's size again.
	Rescan(ctx context.Context, link string) error
	// Disconnect undoes as much of Connect as was done. The device has no user.
	Disconnect(ctx context.Context, link string) error
}

// Request asks for a disk to be mounted.
type Request struct {
	volume.MountRequest
	// Values is the checked context.
	Values config.Values
}

// Device is a connected disk.
type Device struct {
	// Name is the kernel's, such as sdb.
	Name string
	// Record is what Record returned for the volume. If it is nil, the request's Attachment stands for it.
	Record map[string]string
	// Private says that no other node can have the disk.
	Private bool
	// Flags are the mount flags of the volume's store.
	Flags []string
}

// History is what a volume's own record says of its contents.
type History string

// The histories. A disk whose history is unknown is formatted only if a wide sample of it reads as zeros.
const (
	Unknown   History = ""
	Untouched History = "untouched"
	Written   History = "written"
)

const historyField = "history"

// KeyFSType is a key of every back end of disks.
var KeyFSType = &config.Key{
	Name: "fsType", Aliases: []string{"fs_type"}, Places: config.Anywhere, Recorded: true, Parse: parseFSType,
	Help: "The file system that a blank disk gets: `ext4` or `xfs`. If absent, `fs_type` of `mount_options`, or else `ext4`. A volume's choice comes before its store's. " +
		"A disk that has a file system keeps it.",
}

func parseFSType(text string) (string, error) {
	if text = strings.ToLower(strings.TrimSpace(text)); text != "" && fileSystems[text] == nil {
		return "", errors.New("is not a file system that Pannier makes; use ext4 or xfs")
	}
	return text, nil
}

var recordKeys = config.Keys{KeyFSType, layout.KeyUID, layout.KeyGID, layout.KeyMode}

// Record returns what a node must know of a volume to format it, for an Attacher to pass on.
func Record(values config.Values, history History) map[string]string {
	record := map[string]string{historyField: string(history)}
	for _, key := range recordKeys {
		if values.Has(key) {
			record[key.Name] = values.Text(key)
		}
	}
	return record
}

func readRecord(record map[string]string) (config.Values, History, error) {
	given := map[string]string{}
	for _, key := range recordKeys {
		given[key.Name] = record[key.Name]
	}
	values, err := recordKeys.Read(config.InContext, given)
	history := History(record[historyField])
	if !slices.Contains([]History{Unknown, Untouched}, history) {
		history = Written
	}
	return values, history, err
}

// Persist repeats step while it fails as Unreachable, since devices come late and Nomad never tries again.
func Persist(ctx context.Context, step func() error) error {
	pause := time.Millisecond
	return pace.Persist(ctx, step, func(err error) (time.Duration, bool) {
		pause = min(2*pause, time.Second)
		return pause, volume.KindOf(err) == volume.Unreachable
	})
}
