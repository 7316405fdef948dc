package nomad

import (
	"regexp"

	"github.com/moby/sys/mountinfo"
)

var stagingRoot = regexp.MustCompile(`/csi/(monolith|controller|node)/[^/]+$`)

// StagingBase returns where a container has Nomad's staging folder for this plugin, or nothing. It is the one folder
// that Nomad gives every plugin, keeps when the plugin stops, and shares mounts through.
func StagingBase() string {
	found, _ := mountinfo.GetMounts(func(info *mountinfo.Info) (skip, stop bool) {
		match := stagingRoot.MatchString(info.Root)
		return !match, match
	})
	if len(found) == 0 {
		return ""
	}
	return found[0].Mountpoint
}
