# Generated from values/kubevirt-infra.yaml by `go test ./test/kubernetes -run Manifests -update`.
---
# Source: pannier/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "pannier-kubevirt-infra-controller"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-infra"
---
# Source: pannier/templates/files.yaml
apiVersion: v1
kind: Secret
metadata:
  name: "pannier-kubevirt-infra"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-infra"
data:
  secrets.yaml: e30=
---
# Source: pannier/templates/files.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: "pannier-kubevirt-infra"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-infra"
data:
  config.yaml: |
    {}
---
# Source: pannier/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "pannier-kubevirt-infra-disks"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-infra"
rules:
  - {apiGroups: [cdi.kubevirt.io], resources: [datavolumes], verbs: [get, list, create, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, patch]}
  - {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [get, list]}
  - apiGroups: [subresources.kubevirt.io]
    resources: [virtualmachines/addvolume, virtualmachines/removevolume, virtualmachineinstances/addvolume, virtualmachineinstances/removevolume]
    verbs: [update]
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, create, patch, delete]}
---
# Source: pannier/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "pannier-kubevirt-infra-disks"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-infra"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "pannier-kubevirt-infra-disks"}
subjects:
  - {kind: ServiceAccount, name: pannier-kubevirt-infra-controller, namespace: "pannier"}
---
# Source: pannier/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "pannier-kubevirt-infra-controller"
  namespace: "pannier"
  labels:
    app.kubernetes.io/name: pannier
    app.kubernetes.io/instance: "pannier-kubevirt-infra"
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
      app.kubernetes.io/instance: "pannier-kubevirt-infra"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pannier
        app.kubernetes.io/instance: "pannier-kubevirt-infra"
        app.kubernetes.io/component: controller
      annotations:
        kubectl.kubernetes.io/default-container: pannier
    spec:
      serviceAccountName: pannier-kubevirt-infra-controller
      automountServiceAccountToken: true
      enableServiceLinks: false
      # The plugin finishes its calls before it stops, and a call may take 100 s.
      terminationGracePeriodSeconds: 110
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532}
      containers:
        - name: pannier
          image: "pannier:local"
          imagePullPolicy: IfNotPresent
          args:
            - --backend=kubevirt
            - --mode=controller
            - --driver-name=kubevirt.pannier.csi
            - --node-id=$(NODE_NAME)
            - --config-path=/etc/pannier/config.yaml
            - --secrets-path=/etc/pannier/secrets.yaml
            - --http-addr=[$(POD_IP)]:29715
            - --log-level=info
            - --endpoint=unix:///csi/csi.sock
            - --data-dir=/var/lib/pannier/kubevirt.pannier.csi-controller
            - --infra-cluster-namespace=pannier
            - --infra-cluster-labels=tenant=blue
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: http, containerPort: 29715}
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
            - {name: data, mountPath: "/var/lib/pannier/kubevirt.pannier.csi-controller"}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
        - name: provisioner
          image: "registry.k8s.io/sig-storage/csi-provisioner:v6.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - --csi-address=/csi/csi.sock
            - --timeout=2m
            - --leader-election
            - --kubeconfig=/etc/kubeconfig/value
            - --leader-election-namespace=pannier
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
            - {name: kubeconfig, mountPath: /etc/kubeconfig, readOnly: true}
        - name: attacher
          image: "registry.k8s.io/sig-storage/csi-attacher:v4.12.0"
          imagePullPolicy: IfNotPresent
          args:
            - --csi-address=/csi/csi.sock
            - --timeout=2m
            - --leader-election
            - --kubeconfig=/etc/kubeconfig/value
            - --leader-election-namespace=pannier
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
            - {name: kubeconfig, mountPath: /etc/kubeconfig, readOnly: true}
        - name: resizer
          image: "registry.k8s.io/sig-storage/csi-resizer:v2.2.1"
          imagePullPolicy: IfNotPresent
          args:
            - --csi-address=/csi/csi.sock
            - --timeout=2m
            - --leader-election
            - --kubeconfig=/etc/kubeconfig/value
            - --leader-election-namespace=pannier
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
            - {name: kubeconfig, mountPath: /etc/kubeconfig, readOnly: true}
      volumes:
        - name: files
          projected:
            defaultMode: 292
            sources:
              - configMap: {name: "pannier-kubevirt-infra"}
              - secret: {name: "pannier-kubevirt-infra"}
        - {name: socket, emptyDir: {}}
        - {name: data, emptyDir: {}}
        - name: kubeconfig
          secret:
            secretName: "tenant-kubeconfig"
            items: [{key: "value", path: value}]
