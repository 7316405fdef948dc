# Generated from values/local.yaml by `go test ./test/kubernetes -run Manifests -update`.
---
# Source: pannier/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "pannier-local-node"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-local"
---
# Source: pannier/templates/files.yaml
apiVersion: v1
kind: Secret
metadata:
  name: "pannier-local"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-local"
data:
  secrets.yaml: e30=
---
# Source: pannier/templates/files.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: "pannier-local"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-local"
data:
  config.yaml: |
    {}
---
# Source: pannier/templates/storage.yaml
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: "pannier-local"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-local"
provisioner: "local.pannier.csi"
allowVolumeExpansion: false
reclaimPolicy: Delete
volumeBindingMode: WaitForFirstConsumer
---
# Source: pannier/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "pannier-local-sidecars"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-local"
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [get, list, watch]}
---
# Source: pannier/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "pannier-local-sidecars"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-local"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "pannier-local-sidecars"}
subjects:
  - {kind: ServiceAccount, name: pannier-local-node, namespace: "pannier"}
---
# Source: pannier/templates/node.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "pannier-local-node"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-local"
    app.kubernetes.io/component: node
spec:
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 1
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/name: pannier
      app.kubernetes.io/instance: "pannier-local"
      app.kubernetes.io/component: node
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pannier
        app.kubernetes.io/instance: "pannier-local"
        app.kubernetes.io/component: node
      annotations:
        kubectl.kubernetes.io/default-container: pannier
    spec:
      serviceAccountName: pannier-local-node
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
      containers:
        - name: pannier
          image: "pannier:local"
          imagePullPolicy: IfNotPresent
          args:
            - --backend=local
            - --mode=monolith
            - --driver-name=local.pannier.csi
            - --node-id=$(NODE_NAME)
            - --config-path=/etc/pannier/config.yaml
            - --secrets-path=/etc/pannier/secrets.yaml
            - --http-addr=[$(POD_IP)]:29700
            - --log-level=info
            - --endpoint=unix:///csi/csi.sock
            - --data-dir=/var/lib/pannier/local.pannier.csi
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: http, containerPort: 29700}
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
            - {name: data, mountPath: "/var/lib/pannier/local.pannier.csi", mountPropagation: Bidirectional}
            - {name: kubelet, mountPath: "/var/lib/kubelet", mountPropagation: Bidirectional}
          securityContext: {privileged: true}
        - name: registrar
          image: "registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.17.0"
          imagePullPolicy: IfNotPresent
          args:
            - --csi-address=/csi/csi.sock
            - --timeout=30s
            - --kubelet-registration-path=/var/lib/kubelet/plugins/local.pannier.csi/csi.sock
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
        - name: provisioner
          image: "registry.k8s.io/sig-storage/csi-provisioner:v6.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - --csi-address=/csi/csi.sock
            - --timeout=2m
            - --node-deployment
            - --extra-create-metadata
            - --strict-topology
            - --immediate-topology=false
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
      volumes:
        - name: files
          projected:
            defaultMode: 256
            sources:
              - configMap: {name: "pannier-local"}
              - secret: {name: "pannier-local"}
        - {name: socket, hostPath: {path: "/var/lib/kubelet/plugins/local.pannier.csi", type: DirectoryOrCreate}}
        - {name: registration, hostPath: {path: "/var/lib/kubelet/plugins_registry", type: Directory}}
        - {name: data, hostPath: {path: "/var/lib/pannier/local.pannier.csi", type: DirectoryOrCreate}}
        - {name: kubelet, hostPath: {path: "/var/lib/kubelet", type: Directory}}
---
# Source: pannier/templates/storage.yaml
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: "local.pannier.csi"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-local"
spec:
  attachRequired: false
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
