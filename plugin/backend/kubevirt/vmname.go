package kubevirt

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/pannier-csi/pannier/plugin/backend/kubevirt/kubeapi"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/share"
)

// vmVariable is what a Nomad job sets from the node's metadata.
const vmVariable = "PANNIER_VM_NAME"

// ownVM returns the VM that this node is, as its node ID.
func ownVM(opts share.Options) (string, error) {
	settings, fromMetadata := settingsOf(opts.Config.Current()), strings.TrimSpace(os.Getenv(vmVariable))
	name, source := opts.NodeID, "--node-id"
	switch {
	case settings.Has(KeyVMName):
		return settings.Text(KeyVMName), nil
	case fromMetadata != "" && !strings.HasPrefix(fromMetadata, "${"): // Nomad leaves a variable that a node lacks as it is
		name, source = fromMetadata, "$"+vmVariable
	case settings.Has(KeyNodeName):
		ctx, cancel := context.WithTimeout(context.Background(), opts.Config.Current().Duration(config.CallTimeout)/5)
		defer cancel()
		var err error
		if name, err = vmOfNode(ctx, settings); err != nil {
			return "", fmt.Errorf("cannot learn this VM's name from Node %q, so give it with --vm-name or mend this: %w", settings.Text(KeyNodeName), err)
		}
		source = "the Node's VM"
	case uuidPattern().MatchString(name): // Nomad's ID of the node. KubeVirt gives a guest its VM's name.
		host, _ := os.Hostname()
		name, _, _ = strings.Cut(strings.ToLower(host), ".")
		source = "the host's name"
	}
	if _, err := parseVM(name); err != nil {
		return "", fmt.Errorf("%s %.80q %w, or give it with --vm-name", source, name, err)
	}
	return name, nil
}

type tenantNode struct {
	Metadata kubeapi.Meta
	Spec     struct{ ProviderID string }
}

// vmOfNode gives the ID that kubevirt-csi-driver gives, which the tenant's CSINode has on record.
func vmOfNode(ctx context.Context, settings config.Values) (string, error) {
	tenant := kubeapi.New(func() string { return settings.Text(KeyTenantKubeconfig) })
	node, err := fetch(ctx, func() (*tenantNode, error) {
		return kubeapi.Get[tenantNode](ctx, tenant, "/api/v1/nodes/"+settings.Text(KeyNodeName))
	})
	if err != nil {
		return "", err
	}
	const nameNote, namespaceNote = "csi.kubevirt.io/infra-vm-name", "csi.kubevirt.io/infra-vm-namespace"
	notes := node.Metadata.Annotations
	name, provided := strings.CutPrefix(node.Spec.ProviderID, "kubevirt://")
	namespace := cmp.Or(notes["cluster.x-k8s.io/cluster-namespace"], notes[namespaceNote])
	if !provided {
		name, namespace = notes[nameNote], notes[namespaceNote]
	}
	if name == "" {
		return "", fmt.Errorf("it has neither a provider ID that starts with kubevirt:// nor the annotation %s", nameNote)
	}
	return strings.TrimPrefix(namespace+"/"+name, "/"), nil
}
