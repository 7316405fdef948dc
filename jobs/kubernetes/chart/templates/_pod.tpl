{{/* Each of these takes a dict: root, plan, role (controller, node or windows) and, where it says so, more. */}}

{{- define "pannier.selector" -}}
app.kubernetes.io/name: pannier
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- with .role }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{/* More: name, and namespace for an object that has one. */}}
{{- define "pannier.metadata" -}}
metadata:
  name: {{ .name | quote }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "pannier.selector" . | nindent 4 }}
{{- end }}

{{/* A workload, down to the start of its pod's spec. More: kind, account and token. */}}
{{- define "pannier.workload" -}}
{{- $own := get .root.Values .role -}}
apiVersion: apps/v1
kind: {{ .kind }}
{{ include "pannier.metadata" (merge (dict "name" (print .plan.name "-" .role) "namespace" .root.Release.Namespace) .) }}
spec:
  {{- if eq .kind "Deployment" }}
  replicas: {{ $own.replicas }}
  {{- end }}
  {{ ternary "strategy" "updateStrategy" (eq .kind "Deployment") }}:
    {{- toYaml (ternary $own.updateStrategy (pick $own.updateStrategy "type") (eq $own.updateStrategy.type "RollingUpdate")) | nindent 4 }}
  selector:
    matchLabels:
      {{- include "pannier.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "pannier.selector" . | nindent 8 }}
      annotations:
        {{- toYaml (merge (dict "kubectl.kubernetes.io/default-container" "pannier") $own.podAnnotations) | nindent 8 }}
    spec:
      serviceAccountName: {{ .plan.name }}-{{ .account }}
      automountServiceAccountToken: {{ .token }}
      enableServiceLinks: false
      # The plugin finishes its calls before it stops, and a call may take 100 s.
      terminationGracePeriodSeconds: 110
      nodeSelector:
        {{- toYaml (merge (dict "kubernetes.io/os" (ternary "windows" "linux" (eq .role "windows"))) $own.nodeSelector) | nindent 8 }}
      {{- range $key, $value := merge (pick $own "priorityClassName" "affinity" "tolerations") (pick .root.Values "imagePullSecrets") }}
      {{- if $value }}
      {{- toYaml (dict $key $value) | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}

{{- define "pannier.hostNetwork" -}}
# The kernel's connections to a server belong to the network that they were made in, and must outlive the pod.
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{- end }}

{{- define "pannier.env" -}}
- {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
- {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
{{- end }}

{{- define "pannier.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* The plugin's container, down to its first mount. More: image, mode, socket and args. */}}
{{- define "pannier.plugin" -}}
{{- $v := .root.Values }}
{{- $own := get $v .role }}
{{- $port := $own.port | default (add .plan.port (ternary 1 0 (eq .role "controller"))) | int }}
{{- $files := ternary `C:\etc\pannier\` "/etc/pannier/" (eq .role "windows") -}}
- name: pannier
  image: {{ .image | quote }}
  imagePullPolicy: {{ $v.imagePullPolicy }}
  args:
    - --backend={{ $v.backend }}
    - --mode={{ .mode }}
    - --driver-name={{ .plan.driver }}
    - --node-id=$(NODE_NAME)
    - --config-path={{ $files }}config.yaml
    - --secrets-path={{ $files }}secrets.yaml
    - --http-addr=[$(POD_IP)]:{{ $port }}
    - --log-level={{ $v.logLevel }}
    {{- concat (list (print "--endpoint=unix://" .socket)) .args $own.extraArgs | toYaml | nindent 4 }}
  env:
    {{- include "pannier.env" . | nindent 4 }}
    - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
    {{- with $own.extraEnv }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  ports:
    - {name: http, containerPort: {{ $port }}}
  # /health speaks for the process, so a store that is down restarts nothing.
  livenessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 5}
  readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 10, timeoutSeconds: 10}
  terminationMessagePolicy: FallbackToLogsOnError
  resources:
    {{- toYaml $own.resources | nindent 4 }}
  volumeMounts:
    - {name: files, mountPath: {{ $files | trimAll `\` | trimSuffix "/" | quote }}, readOnly: true}
{{- end }}

{{- define "pannier.filesVolume" -}}
- name: files
  projected:
    defaultMode: {{ ternary 292 256 (and .plan.kubevirt (eq .role "controller")) }}
    sources:
      - configMap: {name: {{ .plan.configMap | quote }}}
      - secret: {name: {{ .plan.secret | quote }}}
{{- end }}

{{/* A sidecar's container, down to its mounts. More: name and args. */}}
{{- define "pannier.sidecar" -}}
{{- $v := .root.Values -}}
- name: {{ .name }}
  image: {{ get $v.sidecars .name | quote }}
  imagePullPolicy: {{ $v.imagePullPolicy }}
  args:
    {{- toYaml .args | nindent 4 }}
  env:
    {{- include "pannier.env" . | nindent 4 }}
  resources:
    {{- toYaml $v.sidecars.resources | nindent 4 }}
  {{- if eq .role "windows" }}
  {{- else if $v.sidecars.privileged }}
  securityContext: {privileged: true}
  {{- else }}
  {{- include "pannier.unprivileged" . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* The sidecars that call the controller service. */}}
{{- define "pannier.controllerSidecars" }}
{{- $v := .root.Values }}
{{- $common := list "--csi-address=/csi/csi.sock" "--timeout=2m" (ternary "--node-deployment" "--leader-election" .plan.nodeLocal) }}
{{- if .plan.infra }}
{{- $common = concat $common (list "--kubeconfig=/etc/kubeconfig/value" (print "--leader-election-namespace=" ($v.kubevirt.tenantNamespace | default .root.Release.Namespace))) }}
{{- end }}
{{- $own := dict
  "provisioner" (concat (list "--extra-create-metadata") (ternary (list "--strict-topology" "--immediate-topology=false") list .plan.nodeLocal))
  "resizer" (list "--handle-volume-inuse-error=false") }}
{{- range .plan.sidecars }}
{{ include "pannier.sidecar" (merge (dict "name" . "args" (concat $common (get $own . | default list))) $) }}
  volumeMounts:
    - {name: socket, mountPath: /csi}
    {{- if $.plan.infra }}
    - {name: kubeconfig, mountPath: /etc/kubeconfig, readOnly: true}
    {{- end }}
{{- end }}
{{- end }}

{{/* The host's folders that a Linux plugin needs, as a list under `all`. More: dataDir. */}}
{{- define "pannier.hostFolders" }}
{{- $node := eq .role "node" }}
all:
  - {name: data, path: {{ .dataDir | quote }}, type: DirectoryOrCreate, propagation: {{ ternary "Bidirectional" "None" $node }}}
  {{- if $node }}
  - {name: kubelet, path: {{ clean .root.Values.kubeletDir | quote }}, propagation: Bidirectional}
  {{- end }}
  {{- if .plan.disk }}
  - {name: dev, path: /dev, propagation: None}
  - {name: sys, path: /sys}
  {{- end }}
  {{- if or .plan.disk (has .root.Values.backend (list "beegfs" "lustre")) }}
  - {name: host, path: /, at: /host, readOnly: {{ eq .root.Values.backend "beegfs" }}}
  {{- end }}
  {{- /* An iSCSI store is on the controller's host alone. */}}
  {{- range $i, $path := ternary .root.Values.hostPaths .plan.paths (and $node .plan.attach) }}
  - {name: path-{{ $i }}, path: {{ $path | quote }}}
  {{- end }}
{{- end }}

{{- define "pannier.hostMounts" }}
{{- range (include "pannier.hostFolders" . | fromYaml).all }}
- {name: {{ .name }}, mountPath: {{ .at | default .path | quote }}, mountPropagation: {{ .propagation | default "HostToContainer" }}{{ if .readOnly }}, readOnly: true{{ end }}}
{{- end }}
{{- end }}

{{- define "pannier.hostVolumes" }}
{{- range (include "pannier.hostFolders" . | fromYaml).all }}
- {name: {{ .name }}, hostPath: {path: {{ .path | quote }}, type: {{ .type | default "Directory" }}}}
{{- end }}
{{- end }}
