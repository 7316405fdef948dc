# Generated from values/iscsi.yaml by `go test ./test/kubernetes -run Manifests -update`.
---
# Source: pannier/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "pannier-iscsi-controller"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-iscsi"
---
# Source: pannier/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "pannier-iscsi-node"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-iscsi"
---
# Source: pannier/templates/files.yaml
apiVersion: v1
kind: Secret
metadata:
  name: "pannier-iscsi"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-iscsi"
data:
  secrets.yaml: e30=
---
# Source: pannier/templates/files.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: "pannier-iscsi"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-iscsi"
data:
  config.yaml: |
    stores:
      default:
        portal: 192.0.2.10
---
# Source: pannier/templates/storage.yaml
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: "pannier-iscsi"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-iscsi"
provisioner: "iscsi.pannier.csi"
allowVolumeExpansion: true
reclaimPolicy: Delete
volumeBindingMode: Immediate
---
# Source: pannier/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "pannier-iscsi-sidecars"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-iscsi"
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
kind: ClusterRoleBinding
metadata:
  name: "pannier-iscsi-sidecars"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-iscsi"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "pannier-iscsi-sidecars"}
subjects:
  - {kind: ServiceAccount, name: pannier-iscsi-controller, namespace: "pannier"}
---
# Source: pannier/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "pannier-iscsi-leases"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-iscsi"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
# Source: pannier/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "pannier-iscsi-leases"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-iscsi"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "pannier-iscsi-leases"}
subjects:
  - {kind: ServiceAccount, name: pannier-iscsi-controller, namespace: "pannier"}
---
# Source: pannier/templates/node.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "pannier-iscsi-node"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-iscsi"
    app.kubernetes.io/component: node
spec:
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 1
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/name: pannier
      app.kubernetes.io/instance: "pannier-iscsi"
      app.kubernetes.io/component: node
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pannier
        app.kubernetes.io/instance: "pannier-iscsi"
        app.kubernetes.io/component: node
      annotations:
        kubectl.kubernetes.io/default-container: pannier
    spec:
      serviceAccountName: pannier-iscsi-node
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
      # To see which processes have a raw device open.
      hostPID: true
      containers:
        - name: pannier
          image: "pannier:local"
          imagePullPolicy: IfNotPresent
          args:
            - --backend=iscsi
            - --mode=node
            - --driver-name=iscsi.pannier.csi
            - --node-id=$(NODE_NAME)
            - --config-path=/etc/pannier/config.yaml
            - --secrets-path=/etc/pannier/secrets.yaml
            - --http-addr=[$(POD_IP)]:29712
            - --log-level=info
            - --endpoint=unix:///csi/csi.sock
            - --data-dir=/var/lib/pannier/iscsi.pannier.csi
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: http, containerPort: 29712}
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
            - {name: data, mountPath: "/var/lib/pannier/iscsi.pannier.csi", mountPropagation: Bidirectional}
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
            - --kubelet-registration-path=/var/lib/kubelet/plugins/iscsi.pannier.csi/csi.sock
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
              - configMap: {name: "pannier-iscsi"}
              - secret: {name: "pannier-iscsi"}
        - {name: socket, hostPath: {path: "/var/lib/kubelet/plugins/iscsi.pannier.csi", type: DirectoryOrCreate}}
        - {name: registration, hostPath: {path: "/var/lib/kubelet/plugins_registry", type: Directory}}
        - {name: data, hostPath: {path: "/var/lib/pannier/iscsi.pannier.csi", type: DirectoryOrCreate}}
        - {name: kubelet, hostPath: {path: "/var/lib/kubelet", type: Directory}}
        - {name: dev, hostPath: {path: "/dev", type: Directory}}
        - {name: sys, hostPath: {path: "/sys", type: Directory}}
        - {name: host, hostPath: {path: "/", type: Directory}}
---
# Source: pannier/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "pannier-iscsi-controller"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-iscsi"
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
      app.kubernetes.io/instance: "pannier-iscsi"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pannier
        app.kubernetes.io/instance: "pannier-iscsi"
        app.kubernetes.io/component: controller
      annotations:
        kubectl.kubernetes.io/default-container: pannier
    spec:
      serviceAccountName: pannier-iscsi-controller
      automountServiceAccountToken: true
      enableServiceLinks: false
      # The plugin finishes its calls before it stops, and a call may take 100 s.
      terminationGracePeriodSeconds: 110
      nodeSelector:
        kubernetes.io/hostname: san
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
            - --backend=iscsi
            - --mode=controller
            - --driver-name=iscsi.pannier.csi
            - --node-id=$(NODE_NAME)
            - --config-path=/etc/pannier/config.yaml
            - --secrets-path=/etc/pannier/secrets.yaml
            - --http-addr=[$(POD_IP)]:29713
            - --log-level=info
            - --endpoint=unix:///csi/csi.sock
            - --data-dir=/var/lib/pannier/iscsi.pannier.csi-controller
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: http, containerPort: 29713}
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
            - {name: data, mountPath: "/var/lib/pannier/iscsi.pannier.csi-controller", mountPropagation: None}
            - {name: dev, mountPath: "/dev", mountPropagation: None}
            - {name: sys, mountPath: "/sys", mountPropagation: HostToContainer}
            - {name: host, mountPath: "/host", mountPropagation: HostToContainer}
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
        - name: attacher
          image: "registry.k8s.io/sig-storage/csi-attacher:v4.12.0"
          imagePullPolicy: IfNotPresent
          args:
            - --csi-address=/csi/csi.sock
            - --timeout=2m
            - --leader-election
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
              - configMap: {name: "pannier-iscsi"}
              - secret: {name: "pannier-iscsi"}
        - {name: socket, emptyDir: {}}
        - {name: data, hostPath: {path: "/var/lib/pannier/iscsi.pannier.csi-controller", type: DirectoryOrCreate}}
        - {name: dev, hostPath: {path: "/dev", type: Directory}}
        - {name: sys, hostPath: {path: "/sys", type: Directory}}
        - {name: host, hostPath: {path: "/", type: Directory}}
---
# Source: pannier/templates/storage.yaml
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: "iscsi.pannier.csi"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-iscsi"
spec:
  attachRequired: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
