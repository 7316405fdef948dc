//go:build linux

package main

import (
	"fmt"
	"strings"

	"github.com/pannier-csi/pannier/test/lab"
)

const (
	pluginID = "pannier-local"
	original = "hello from the first job"
	changed  = "overwritten"
)

// tell runs the steps, and fails unless each has the result that it narrates.
func (d *demo) tell() {
	c := d.cluster
	d.run("nomad", "node", "status")

	d.step("Run the plugin, with the ACL policies of consul/acl. Nomad takes about 15 s to accept a new plugin.")
	c.Authorize(d, pluginID)
	d.run("nomad", "job", "run", "-detach", "-var", "binary="+d.binary, "-var", "secrets_from=nomad", "jobs/monolith.nomad.hcl")
	c.AwaitPlugin(d, pluginID, 1, 1)
	d.run("nomad", "plugin", "status", "-verbose", "-type", "csi")

	d.step("Create a volume.")
	d.run("nomad", "volume", "create", "jobs/volumes/local-create.hcl")

	d.step("One job writes to it, as the user nobody.")
	d.job("write", "data", fmt.Sprintf("echo '%s' >/data/note; ls -l /data", original))

	d.step("Another job reads it.")
	d.expect(d.job("read", "data", "cat /data/note"), original)

	d.step("A third job keeps it mounted. Pannier shows the plugin, its store, and who has the volume.")
	user := c.Run(d, lab.Task{Name: "keep", Volume: "data", Script: "while :; do sleep 0.2; done"})
	user.Await(d, "running", 1)
	d.expect(d.run(d.binary, "status"), pluginID)

	d.step("Try to delete it. Nomad asks the plugin before it looks at its own claims, so only the plugin can save the data.")
	out, err := d.try("", "nomad", "volume", "delete", "data")
	if err == nil {
		d.Fatalf("a volume in use was deleted")
	}
	d.expect(out, "FailedPrecondition")
	user.Stop(d)
	c.AwaitUnclaimed(d, "data")

	d.step("The delete was refused. Take a snapshot, then overwrite the file.")
	snapshot := lab.SnapshotID(d, d.run("nomad", "volume", "snapshot", "create", "-verbose", "data", "before"))
	d.expect(d.job("overwrite", "data", fmt.Sprintf("echo %s >/data/note; cat /data/note", changed)), changed)

	d.step("Restore the snapshot into a new volume, which has the old text.")
	spec := lab.VolumeSpec("restored", pluginID, "single-node-writer", fmt.Sprintf("snapshot_id = %q", snapshot))
	d.show(spec)
	_, err = d.try(spec, "nomad", "volume", "create", "-")
	d.check(err)
	d.expect(d.job("read-restored", "restored", "cat /data/note"), original)
}

func (d *demo) deleteVolumes() {
	d.step("Delete both volumes, now that no job has them. They can be brought back for 24 hours.")
	d.run("nomad", "volume", "delete", "data")
	d.run("nomad", "volume", "delete", "restored")
	d.expect(d.run(d.binary, "trash", "list"), "restored")
}

// job runs a script in a batch job that has the volume at /data, and shows what it printed.
func (d *demo) job(name, volume, script string) string {
	d.show(fmt.Sprintf("job %q, with volume %q at /data: %s", name, volume, script))
	out := d.cluster.Run(d, lab.Task{Name: name, Volume: volume, Script: script}).Output(d)
	d.show(out)
	d.cluster.AwaitUnclaimed(d, volume)
	return out
}

func (d *demo) expect(output, text string) {
	if !strings.Contains(output, text) {
		d.Fatalf("expected %q in:\n%s", text, output)
	}
}
