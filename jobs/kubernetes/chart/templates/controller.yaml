{{- $plan := include "pannier.plan" . | fromYaml }}
{{- if $plan.controller }}
{{- $dataDir := .Values.controller.dataDir | default (print "/var/lib/pannier/" $plan.driver "-controller") }}
{{- $pod := dict "root" . "plan" $plan "role" "controller" "dataDir" $dataDir }}
{{- $args := list (print "--data-dir=" $dataDir) }}
{{- if $plan.kubevirt }}
{{- $labels := list }}
{{- range $key, $value := .Values.kubevirt.labels }}{{ $labels = append $labels (print $key "=" $value) }}{{ end }}
{{- $args = concat $args (list (print "--infra-cluster-namespace=" $plan.infraNamespace) (print "--infra-cluster-labels=" (join "," $labels))) }}
{{- if not $plan.infra }}{{ $args = append $args "--infra-cluster-kubeconfig=/etc/kubeconfig/value" }}{{ end }}
{{- end }}
{{- include "pannier.workload" (merge (dict "kind" "Deployment" "account" "controller" "token" true) $pod) }}
      {{- if $plan.kubevirt }}
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532}
      {{- else }}
      {{- include "pannier.hostNetwork" . | nindent 6 }}
      {{- end }}
      containers:
        {{- include "pannier.plugin" (merge (dict "image" .Values.image "mode" "controller" "socket" "/csi/csi.sock" "args" $args) $pod) | nindent 8 }}
            - {name: socket, mountPath: /csi}
          {{- if $plan.kubevirt }}
            - {name: data, mountPath: {{ $dataDir | quote }}}
            {{- if not $plan.infra }}
            - {name: kubeconfig, mountPath: /etc/kubeconfig, readOnly: true}
            {{- end }}
          {{- include "pannier.unprivileged" . | nindent 10 }}
          {{- else }}
            {{- include "pannier.hostMounts" $pod | trim | nindent 12 }}
          securityContext: {privileged: true}
          {{- end }}
        {{- include "pannier.controllerSidecars" $pod | trim | nindent 8 }}
      volumes:
        {{- include "pannier.filesVolume" $pod | nindent 8 }}
        - {name: socket, emptyDir: {}}
        {{- if $plan.kubevirt }}
        - {name: data, emptyDir: {}}
        - name: kubeconfig
          secret:
            secretName: {{ .Values.kubevirt.kubeconfig.secret | quote }}
            items: [{key: {{ .Values.kubevirt.kubeconfig.key | quote }}, path: value}]
        {{- else }}
        {{- include "pannier.hostVolumes" $pod | trim | nindent 8 }}
        {{- end }}
{{- end }}
