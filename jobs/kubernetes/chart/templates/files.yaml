{{- $plan := include "pannier.plan" . | fromYaml }}
{{- $metadata := include "pannier.metadata" (dict "root" . "name" $plan.name "namespace" .Release.Namespace) }}
{{- /* Both are there even when empty, so that filling one later restarts no pod. */}}
{{- if not .Values.existingConfigMap }}
---
apiVersion: v1
kind: ConfigMap
{{ $metadata }}
data:
  {{- toYaml (dict "config.yaml" (print (toYaml .Values.config) "\n")) | nindent 2 }}
{{- end }}
{{- if not .Values.existingSecret }}
---
apiVersion: v1
kind: Secret
{{ $metadata }}
data:
  secrets.yaml: {{ toYaml .Values.secrets | b64enc }}
{{- end }}
