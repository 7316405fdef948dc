package kubevirt

import (
	"fmt"
	"os"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
)

func (cases) AJobUnderNomadTakesItsDiskToAnotherVM(r *rig) {
	const plugin, id = "pannier-kubevirt", "kubevirt-data"
	r.useLoops()
	c := lab.New(r.T, lab.Options{Clients: 2})
	// The first client names its VM in its metadata, and the second has the VM's name.
	names := []string{"a", c.Nodes[1].Name}
	r.addVM(names[1])
	_, err := c.Nomad.Nodes().Meta().Apply(&nomad.NodeMetaApplyRequest{NodeID: c.Nodes[0].ID, Meta: map[string]*string{"kubevirt_vm": &names[0]}}, nil)
	require.NoError(r, err)
	for i, node := range c.Nodes {
		out, err := node.Run("sh", "-c", asVM, sysBlock(r.dir, names[i]), "true")
		require.NoError(r, err, out)
	}
	kubeconfig, err := os.ReadFile(r.kubeconfig)
	require.NoError(r, err)
	c.PutSecrets(r, plugin+"-controller", map[string]string{"kubeconfig": string(kubeconfig)})
	for mode, vars := range map[string][]string{"node": nil, "controller": {"secrets_from=nomad", "config=stores: {default: {infraClusterLabels: cluster=prod}}"}} {
		c.Authorize(r, plugin+"-"+mode)
		c.Submit(r, c.ParseFile(r, "jobs/"+mode+".nomad.hcl", append(vars, "backend=kubevirt", "discovery=nomad", "binary="+sandbox.Binary(r))...))
	}
	c.AwaitPlugin(r, plugin, 1, 2)

	spec := strings.Replace(lab.ReadRepoFile(r, "jobs/volumes/kubevirt-create.hcl"), `"ext4"`, `"xfs"`, 1)
	c.MustCLI(r, spec, "volume", "create", "-")
	external := c.Volume(r, id).ExternalID
	c.MustCLI(r, "", "namespace", "apply", "other")
	out, err := c.CLI(strings.Replace(spec, `namespace = "default"`, `namespace = "other"`, 1), "volume", "create", "-")
	require.Contains(r, fmt.Sprint(out, err), "would share their data")

	first := c.Run(r, lab.Task{Name: "first", Volume: id, Node: c.Nodes[0], Service: true, Script: "echo first >/data/file; while sleep 1; do :; done"})
	first.Await(r, nomad.AllocClientStatusRunning, 1)
	require.Equal(r, names[:1], r.holders(external))
	out, err = c.CLI("", "volume", "delete", id)
	require.Contains(r, fmt.Sprint(out, err), "is in use")
	c.MustCLI(r, strings.Replace(spec, "1GiB", "2GiB", 1), "volume", "create", "-")
	first.Stop(r)
	c.AwaitUnclaimed(r, id)

	second := c.Run(r, lab.Task{Name: "second", Volume: id, Node: c.Nodes[1], Script: "cat /data/file; df -Pm /data"})
	require.Regexp(r, `(?s)^first\n.*\n\S+ +(19|20)\d\d `, second.Output(r))
	c.AwaitUnclaimed(r, id)
	lab.Wait(r, "the disk to be unplugged", func() error { return unless(len(r.holders(external)) == 0, "a VM has it") })
	c.MustCLI(r, "", "volume", "delete", id)
	require.Contains(r, mustList[object](r, claims)[objectOf(external)].Metadata.Labels, "pannier.csi/trash")
}
