package kubevirt

import "github.com/pannier-csi/pannier/plugin/config"

// dialect holds the flags of KubeVirt's own driver, and --vm-name for a node that has no Kubernetes to ask.
var dialect = &config.Dialect{Flags: []config.Flag{
	flagFor("infra-cluster-namespace", KeyNamespace),
	flagFor("infra-cluster-labels", KeyLabels),
	flagFor("infra-cluster-kubeconfig", KeyKubeconfig),
	flagFor("tenant-cluster-kubeconfig", KeyTenantKubeconfig),
	flagFor("volume-prefix", KeyPrefix),
	flagFor("node-name", KeyNodeName),
	flagFor("vm-name", KeyVMName),
}}

func flagFor(name string, key *config.Key) config.Flag {
	return config.Flag{Name: name, Key: key, Help: "the key " + key.Name + " of the default store"}
}
