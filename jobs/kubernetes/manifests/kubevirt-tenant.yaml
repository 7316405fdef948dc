# Generated from values/kubevirt-tenant.yaml by `go test ./test/kubernetes -run Manifests -update`.
---
# Source: pannier/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "pannier-kubevirt-tenant-controller"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-tenant"
---
# Source: pannier/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "pannier-kubevirt-tenant-node"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-tenant"
---
# Source: pannier/templates/files.yaml
apiVersion: v1
kind: Secret
metadata:
  name: "pannier-kubevirt-tenant"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-tenant"
data:
  secrets.yaml: e30=
---
# Source: pannier/templates/files.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: "pannier-kubevirt-tenant"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-tenant"
data:
  config.yaml: |
    {}
---
# Source: pannier/templates/storage.yaml
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: "pannier-kubevirt-tenant"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-tenant"
provisioner: "kubevirt.pannier.csi"
allowVolumeExpansion: true
reclaimPolicy: Delete
volumeBindingMode: Immediate
---
# Source: pannier/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "pannier-kubevirt-tenant-sidecars"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-tenant"
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattributesclasses], verbs: [get, list, watch]}
---
# Source: pannier/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "pannier-kubevirt-tenant-node"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-tenant"
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
# Source: pannier/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "pannier-kubevirt-tenant-sidecars"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-tenant"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "pannier-kubevirt-tenant-sidecars"}
subjects:
  - {kind: ServiceAccount, name: pannier-kubevirt-tenant-controller, namespace: "pannier"}
---
# Source: pannier/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "pannier-kubevirt-tenant-node"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-tenant"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "pannier-kubevirt-tenant-node"}
subjects:
  - {kind: ServiceAccount, name: pannier-kubevirt-tenant-node, namespace: "pannier"}
---
# Source: pannier/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "pannier-kubevirt-tenant-leases"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-tenant"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
# Source: pannier/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "pannier-kubevirt-tenant-leases"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-tenant"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "pannier-kubevirt-tenant-leases"}
subjects:
  - {kind: ServiceAccount, name: pannier-kubevirt-tenant-controller, namespace: "pannier"}
---
# Source: pannier/templates/node.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "pannier-kubevirt-tenant-node"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-tenant"
    app.kubernetes.io/component: node
spec:
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 1
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/name: pannier
      app.kubernetes.io/instance: "pannier-kubevirt-tenant"
      app.kubernetes.io/component: node
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pannier
        app.kubernetes.io/instance: "pannier-kubevirt-tenant"
        app.kubernetes.io/component: node
      annotations:
        kubectl.kubernetes.io/default-container: pannier
    spec:
      serviceAccountName: pannier-kubevirt-tenant-node
      automountServiceAccountToken: true
      enableServiceLinks: false
      # The plugin finishes its calls before it stops, and a call may take 100 s.
      terminationGracePeriodSeconds: 110
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      # The kernel's connections to a server belong to the network that they were made in, and must outlive the pod.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # To see which processes have a raw device open.
      hostPID: true
      containers:
        - name: pannier
          image: "pannier:local"
          imagePullPolicy: IfNotPresent
          args:
            - --backend=kubevirt
            - --mode=node
            - --driver-name=kubevirt.pannier.csi
            - --node-id=$(NODE_NAME)
            - --config-path=/etc/pannier/config.yaml
            - --secrets-path=/etc/pannier/secrets.yaml
            - --http-addr=[$(POD_IP)]:29714
            - --log-level=info
            - --endpoint=unix:///csi/csi.sock
            - --data-dir=/var/lib/pannier/kubevirt.pannier.csi
            - --node-name=$(NODE_NAME)
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: http, containerPort: 29714}
          # /health speaks for the process, so a store that is down restarts nothing.
          livenessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 5}
          readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 10, timeoutSeconds: 10}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 64Mi
          volumeMounts:
            - {name: files, mountPath: "/etc/pannier", readOnly: true}
            - {name: socket, mountPath: /csi}
            - {name: data, mountPath: "/var/lib/pannier/kubevirt.pannier.csi", mountPropagation: Bidirectional}
            - {name: kubelet, mountPath: "/var/lib/kubelet", mountPropagation: Bidirectional}
            - {name: dev, mountPath: "/dev", mountPropagation: None}
            - {name: sys, mountPath: "/sys", mountPropagation: HostToContainer}
            - {name: host, mountPath: "/host", mountPropagation: HostToContainer}
          securityContext: {privileged: true}
        - name: registrar
          image: "registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.17.0"
          imagePullPolicy: IfNotPresent
          args:
            - --csi-address=/csi/csi.sock
            - --timeout=30s
            - --kubelet-registration-path=/var/lib/kubelet/plugins/kubevirt.pannier.csi/csi.sock
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
      volumes:
        - name: files
          projected:
            defaultMode: 256
            sources:
              - configMap: {name: "pannier-kubevirt-tenant"}
              - secret: {name: "pannier-kubevirt-tenant"}
        - {name: socket, hostPath: {path: "/var/lib/kubelet/plugins/kubevirt.pannier.csi", type: DirectoryOrCreate}}
        - {name: registration, hostPath: {path: "/var/lib/kubelet/plugins_registry", type: Directory}}
        - {name: data, hostPath: {path: "/var/lib/pannier/kubevirt.pannier.csi", type: DirectoryOrCreate}}
        - {name: kubelet, hostPath: {path: "/var/lib/kubelet", type: Directory}}
        - {name: dev, hostPath: {path: "/dev", type: Directory}}
        - {name: sys, hostPath: {path: "/sys", type: Directory}}
        - {name: host, hostPath: {path: "/", type: Directory}}
---
# Source: pannier/templates/storage.yaml
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: "kubevirt.pannier.csi"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-tenant"
spec:
  attachRequired: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
