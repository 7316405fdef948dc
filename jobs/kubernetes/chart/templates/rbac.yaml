{{- $plan := include "pannier.plan" . | fromYaml }}
{{- $namespace := .Release.Namespace }}
{{- $caller := ternary "node" "controller" $plan.nodeLocal }}
{{- $grant := dict "root" . "plan" $plan "account" $caller }}
{{- range uniq (ternary (list "controller") (list $caller "node") $plan.infra) }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "pannier.metadata" (dict "root" $ "name" (print $plan.name "-" .) "namespace" $namespace) }}
{{- end }}

{{- if $plan.infra }}
{{- include "pannier.grant" (merge (dict "name" (print $plan.name "-disks") "namespace" $plan.infraNamespace "rules" (include "pannier.rules.infra" .)) $grant) }}
{{- else }}
{{- include "pannier.grant" (merge (dict "name" (print $plan.name "-sidecars") "rules" (include "pannier.rules.sidecars" $plan)) $grant) }}
{{- if not $plan.nodeLocal }}
{{- include "pannier.grant" (merge (dict "name" (print $plan.name "-leases") "namespace" $namespace
  "rules" `- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}`) $grant) }}
{{- end }}
{{- range uniq .Values.secretNamespaces }}
{{- include "pannier.grant" (merge (dict "name" (print $plan.name "-secrets") "namespace" .
  "rules" `- {apiGroups: [""], resources: [secrets], verbs: [get]}`) $grant) }}
{{- end }}
{{- if $plan.kubevirt }}
{{- include "pannier.grant" (merge (dict "name" (print $plan.name "-node") "account" "node"
  "rules" `- {apiGroups: [""], resources: [nodes], verbs: [get]}`) $grant) }}
{{- end }}
{{- end }}
