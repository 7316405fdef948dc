# local, nfs, smb, beegfs, lustre, image, iscsi or kubevirt. Install the chart once for each.
backend: local
# The name in storage classes and volumes. Empty means <backend>.pannier.csi.
driverName: ""

# Required. Pannier has no published image: build one with `make image` and push it to your registry.
image: ""
imagePullPolicy: IfNotPresent
# Such as [{name: registry-login}].
imagePullSecrets: []
logLevel: info
kubeletDir: /var/lib/kubelet

# The config file and the secrets file. The plugins read them again when they change.
# Put modes and passwords in quotes: Helm reads 0770 as 504, and a # as the start of a comment.
config: {}
secrets: {}
# In their place, a ConfigMap with the key config.yaml and a Secret with the key secrets.yaml.
existingConfigMap: ""
existingSecret: ""
# Host folders that the plugins see at the same path. Each store's `path` in `config` is added.
hostPaths: []
# The namespaces whose Secrets the sidecars may read, for classes with csi.storage.k8s.io/*-secret-name parameters.
secretNamespaces: []

# By name. Each may set default, parameters, mountOptions, reclaimPolicy, volumeBindingMode and allowedTopologies.
# With none, there is one for the default store, named as the release's other objects are.
storageClasses: {}

snapshots:
  # Needs the snapshot CRDs and the snapshot controller in the cluster.
  enabled: false
  deletionPolicy: Delete
  parameters: {}

# local and image have no controller: each node makes its own volumes.
controller:
  replicas: 1
  # Empty means /var/lib/pannier/<driverName>-controller. For iscsi it holds the default store.
  dataDir: ""
  # The port of /health and /metrics. 0 means one that differs for each back end, from 29700 on.
  port: 0
  # The memory limit is also the plugin's GOMEMLIMIT.
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  priorityClassName: system-cluster-critical
  # For iscsi, required: it must choose the storage host alone.
  nodeSelector: {}
  affinity: {}
  tolerations: []
  podAnnotations: {}
  # No surge, because the old pod holds the host's port.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  extraArgs: []
  extraEnv: []

node:
  # Empty means /var/lib/pannier/<driverName>. For local and image it holds the default store.
  dataDir: ""
  port: 0
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  priorityClassName: system-node-critical
  nodeSelector: {}
  affinity: {}
  tolerations: [{operator: Exists}]
  podAnnotations: {}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 1}
  extraArgs: []
  extraEnv: []

# Nodes for smb on Windows.
windows:
  enabled: false
  # Required then: the image that Dockerfile.windows builds.
  image: ""
  # false goes through csi-proxy v1, which must run on each host.
  hostProcess: true
  kubeletDir: C:\var\lib\kubelet
  port: 0
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}
  priorityClassName: system-node-critical
  nodeSelector: {}
  affinity: {}
  tolerations: [{operator: Exists}]
  podAnnotations: {}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 1}
  extraArgs: []
  extraEnv: []

# kubevirt takes one release in each cluster. The controller runs in the one that has the other's kubeconfig.
kubevirt:
  # The cluster that this release is in: tenant or infra.
  cluster: tenant
  # The Secret in this cluster that holds the other cluster's kubeconfig.
  kubeconfig: {secret: "", key: value}
  # The namespace of the virtual machines, and that of the tenant's release. Empty means this release's.
  infraNamespace: ""
  tenantNamespace: ""
  # Required with the controller: the labels that mark this tenant's disks.
  labels: {}

sidecars:
  provisioner: registry.k8s.io/sig-storage/csi-provisioner:v6.3.0
  attacher: registry.k8s.io/sig-storage/csi-attacher:v4.12.0
  resizer: registry.k8s.io/sig-storage/csi-resizer:v2.2.1
  snapshotter: registry.k8s.io/sig-storage/csi-snapshotter:v8.6.0
  registrar: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.17.0
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 512Mi}
  # Where SELinux is enforced, only a privileged sidecar can reach the socket of a privileged plugin.
  privileged: false
