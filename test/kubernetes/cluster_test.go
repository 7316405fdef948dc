//go:build linux

package kubernetes

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/kube"
)

// snapshotClasses is as much of the snapshot project's definition as the chart uses.
const snapshotClasses = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumesnapshotclasses.snapshot.storage.k8s.io
  annotations: {api-approved.kubernetes.io: "unapproved, for tests"}
spec:
  group: snapshot.storage.k8s.io
  scope: Cluster
  names: {kind: VolumeSnapshotClass, plural: volumesnapshotclasses}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [driver, deletionPolicy]
          properties:
            driver: {type: string}
            deletionPolicy: {type: string, enum: [Delete, Retain]}
            parameters: {type: object, additionalProperties: {type: string}}
`

const workerVM = `
apiVersion: v1
kind: Node
metadata: {name: worker, annotations: {cluster.x-k8s.io/cluster-namespace: vms}}
spec: {providerID: "kubevirt://worker"}
`

const tenantController = "kubevirt: {kubeconfig: {secret: infra}, infraNamespace: pannier, labels: {tenant: blue}}"

// everySetting leaves no usual setting at its default.
const everySetting = `
imagePullSecrets: [{name: login}]
kubeletDir: /data/kubelet/
hostPaths: [/srv/extra]
secretNamespaces: [default]
snapshots: {enabled: true, deletionPolicy: Retain, parameters: {keepFor: 7d}}
sidecars: {privileged: true}
node: &pod
  port: 9900
  priorityClassName: storage
  nodeSelector: {disk: ssd}
  tolerations: [{key: storage, operator: Exists}]
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: Exists}]}]}}}
  podAnnotations: {team: storage}
  resources: {limits: {memory: 1Gi}}
  updateStrategy: {type: OnDelete}
  extraArgs: [--log-json]
  extraEnv: [{name: PANNIER_ZONE, value: a}]
controller:
  <<: *pod
  port: 9901
  updateStrategy: {type: Recreate}
windows:
  <<: *pod
  hostProcess: false
  kubeletDir: D:\kubelet\
`

func TestEveryBackEndInstallsOnARealAPIServerAndItsPluginsStart(t *testing.T) {
	c := kube.Start(t)
	c.Kubectl(t, "create", "namespace", "pannier")
	c.Apply(t, snapshotClasses)
	c.Apply(t, workerVM)
	c.Kubectl(t, "wait", "--for=condition=Established", "--timeout=2m", "crd/volumesnapshotclasses.snapshot.storage.k8s.io")
	dryRun := func(t *testing.T, example, more string) {
		text, err := tryRender(t, example, more)
		require.NoError(t, err)
		c.Apply(t, text, "--dry-run=server")
	}
	dryRun(t, "kubevirt-tenant", tenantController)
	dryRun(t, "nfs", "storageClasses: {fast: {default: true, reclaimPolicy: Retain, mountOptions: [noatime], parameters: {mode: '0770'}}, plain: {}}")
	eachExample(t, func(t *testing.T, name string) {
		_, err := helm(t, append([]string{"lint", "--strict", "--kube-version=1.34.0", chart}, values(t, name, "")...)...)
		require.NoError(t, err)
		dryRun(t, name, everySetting)
		// All in one namespace, which shows that releases do not collide.
		_, err = helm(t, append([]string{"install", "pannier-" + name, chart, "--kubeconfig=" + c.Kubeconfig}, values(t, name, "")...)...)
		require.NoError(t, err)
		runPods(t, c, name)
	})
	t.Run("with the least rights", func(t *testing.T) {
		for _, right := range [][3]string{
			{"yes", "nfs-controller", "create persistentvolumes"},
			{"yes", "nfs-controller", "update leases --namespace=pannier"},
			{"no", "nfs-controller", "update leases --namespace=kube-system"},
			{"no", "nfs-controller", "get secrets --namespace=pannier"},
			{"no", "nfs-controller", "patch volumeattachments"},
			{"no", "nfs-node", "get nodes"},
			{"yes", "iscsi-controller", "patch volumeattachments --subresource=status"},
			{"yes", "local-node", "create persistentvolumes"},
			{"yes", "kubevirt-tenant-node", "get nodes"},
			{"no", "kubevirt-tenant-node", "list nodes"},
			{"yes", "kubevirt-infra-controller", "patch persistentvolumeclaims --namespace=pannier"},
			{"no", "kubevirt-infra-controller", "get persistentvolumeclaims --namespace=default"},
			{"no", "kubevirt-infra-controller", "get persistentvolumes"},
		} {
			answer, _ := c.Try("", strings.Fields("auth can-i --as=system:serviceaccount:pannier:pannier-"+right[1]+" "+right[2])...)
			require.Equal(t, right[0], answer, right)
		}
	})
}
