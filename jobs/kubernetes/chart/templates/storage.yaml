{{- $plan := include "pannier.plan" . | fromYaml }}
{{- if not $plan.infra }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
{{ include "pannier.metadata" (dict "root" . "name" $plan.driver) }}
spec:
  attachRequired: {{ $plan.attach }}
  {{- /* On a cluster file system a volume is often a tree that others use too, which one pod's fsGroup must not re-own. */}}
  fsGroupPolicy: {{ ternary "None" "File" (has .Values.backend (list "beegfs" "lustre")) }}
  volumeLifecycleModes: [Persistent]
{{- range $name, $class := .Values.storageClasses | default (dict $plan.name dict) }}
{{- $class = $class | default dict }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
{{ include "pannier.metadata" (dict "root" $ "name" $name) }}
  {{- if $class.default }}
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
  {{- end }}
provisioner: {{ $plan.driver | quote }}
allowVolumeExpansion: {{ has "resizer" $plan.sidecars }}
{{ toYaml (merge (omit $class "default") (dict "reclaimPolicy" "Delete" "volumeBindingMode" (ternary "WaitForFirstConsumer" "Immediate" $plan.nodeLocal))) }}
{{- end }}
{{- if .Values.snapshots.enabled }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
{{ include "pannier.metadata" (dict "root" . "name" $plan.name) }}
driver: {{ $plan.driver | quote }}
{{ toYaml (omit .Values.snapshots "enabled") }}
{{- end }}
{{- end }}
