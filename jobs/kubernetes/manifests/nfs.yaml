# Generated from values/nfs.yaml by `go test ./test/kubernetes -run Manifests -update`.
---
# Source: pannier/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "pannier-nfs-controller"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-nfs"
---
# Source: pannier/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "pannier-nfs-node"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-nfs"
---
# Source: pannier/templates/files.yaml
apiVersion: v1
kind: Secret
metadata:
  name: "pannier-nfs"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-nfs"
data:
  secrets.yaml: e30=
---
# Source: pannier/templates/files.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: "pannier-nfs"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-nfs"
data:
  config.yaml: |
    stores:
      default:
        mountOptions:
        - vers=4.2
        server: nas.example.com
        share: /export
---
# Source: pannier/templates/storage.yaml
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: "pannier-nfs"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-nfs"
provisioner: "nfs.pannier.csi"
allowVolumeExpansion: true
reclaimPolicy: Delete
volumeBindingMode: Immediate
---
# Source: pannier/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "pannier-nfs-sidecars"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-nfs"
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattributesclasses], verbs: [get, list, watch]}
---
# Source: pannier/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "pannier-nfs-sidecars"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-nfs"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "pannier-nfs-sidecars"}
subjects:
  - {kind: ServiceAccount, name: pannier-nfs-controller, namespace: "pannier"}
---
# Source: pannier/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "pannier-nfs-leases"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-nfs"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
# Source: pannier/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "pannier-nfs-leases"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-nfs"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "pannier-nfs-leases"}
subjects:
  - {kind: ServiceAccount, name: pannier-nfs-controller, namespace: "pannier"}
---
# Source: pannier/templates/node.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "pannier-nfs-node"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-nfs"
    app.kubernetes.io/component: node
spec:
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 1
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/name: pannier
      app.kubernetes.io/instance: "pannier-nfs"
      app.kubernetes.io/component: node
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pannier
        app.kubernetes.io/instance: "pannier-nfs"
        app.kubernetes.io/component: node
      annotations:
        kubectl.kubernetes.io/default-container: pannier
    spec:
      serviceAccountName: pannier-nfs-node
      automountServiceAccountToken: false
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
            - --backend=nfs
            - --mode=node
            - --driver-name=nfs.pannier.csi
            - --node-id=$(NODE_NAME)
            - --config-path=/etc/pannier/config.yaml
            - --secrets-path=/etc/pannier/secrets.yaml
            - --http-addr=[$(POD_IP)]:29702
            - --log-level=info
            - --endpoint=unix:///csi/csi.sock
            - --data-dir=/var/lib/pannier/nfs.pannier.csi
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: http, containerPort: 29702}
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
            - {name: data, mountPath: "/var/lib/pannier/nfs.pannier.csi", mountPropagation: Bidirectional}
            - {name: kubelet, mountPath: "/var/lib/kubelet", mountPropagation: Bidirectional}
          securityContext: {privileged: true}
        - name: registrar
          image: "registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.17.0"
          imagePullPolicy: IfNotPresent
          args:
            - --csi-address=/csi/csi.sock
            - --timeout=30s
            - --kubelet-registration-path=/var/lib/kubelet/plugins/nfs.pannier.csi/csi.sock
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
              - configMap: {name: "pannier-nfs"}
              - secret: {name: "pannier-nfs"}
        - {name: socket, hostPath: {path: "/var/lib/kubelet/plugins/nfs.pannier.csi", type: DirectoryOrCreate}}
        - {name: registration, hostPath: {path: "/var/lib/kubelet/plugins_registry", type: Directory}}
        - {name: data, hostPath: {path: "/var/lib/pannier/nfs.pannier.csi", type: DirectoryOrCreate}}
        - {name: kubelet, hostPath: {path: "/var/lib/kubelet", type: Directory}}
---
# Source: pannier/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "pannier-nfs-controller"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-nfs"
    app.kubernetes.io/component: controller
spec:
  replicas: 1
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/name: pannier
      app.kubernetes.io/instance: "pannier-nfs"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pannier
        app.kubernetes.io/instance: "pannier-nfs"
        app.kubernetes.io/component: controller
      annotations:
        kubectl.kubernetes.io/default-container: pannier
    spec:
      serviceAccountName: pannier-nfs-controller
      automountServiceAccountToken: true
      enableServiceLinks: false
      # The plugin finishes its calls before it stops, and a call may take 100 s.
      terminationGracePeriodSeconds: 110
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      # The kernel's connections to a server belong to the network that they were made in, and must outlive the pod.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: pannier
          image: "pannier:local"
          imagePullPolicy: IfNotPresent
          args:
            - --backend=nfs
            - --mode=controller
            - --driver-name=nfs.pannier.csi
            - --node-id=$(NODE_NAME)
            - --config-path=/etc/pannier/config.yaml
            - --secrets-path=/etc/pannier/secrets.yaml
            - --http-addr=[$(POD_IP)]:29703
            - --log-level=info
            - --endpoint=unix:///csi/csi.sock
            - --data-dir=/var/lib/pannier/nfs.pannier.csi-controller
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: http, containerPort: 29703}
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
            - {name: data, mountPath: "/var/lib/pannier/nfs.pannier.csi-controller", mountPropagation: None}
          securityContext: {privileged: true}
        - name: provisioner
          image: "registry.k8s.io/sig-storage/csi-provisioner:v6.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - --csi-address=/csi/csi.sock
            - --timeout=2m
            - --leader-election
            - --extra-create-metadata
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
        - name: resizer
          image: "registry.k8s.io/sig-storage/csi-resizer:v2.2.1"
          imagePullPolicy: IfNotPresent
          args:
            - --csi-address=/csi/csi.sock
            - --timeout=2m
            - --leader-election
            - --handle-volume-inuse-error=false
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
              - configMap: {name: "pannier-nfs"}
              - secret: {name: "pannier-nfs"}
        - {name: socket, emptyDir: {}}
        - {name: data, hostPath: {path: "/var/lib/pannier/nfs.pannier.csi-controller", type: DirectoryOrCreate}}
---
# Source: pannier/templates/storage.yaml
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: "nfs.pannier.csi"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-nfs"
spec:
  attachRequired: false
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
