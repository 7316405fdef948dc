{{- $plan := include "pannier.plan" . | fromYaml }}
{{- if not $plan.infra }}
{{- $dataDir := .Values.node.dataDir | default (print "/var/lib/pannier/" $plan.driver) }}
{{- $pod := dict "root" . "plan" $plan "role" "node" "dataDir" $dataDir }}
{{- $kubelet := clean .Values.kubeletDir }}
{{- $socketDir := print $kubelet "/plugins/" $plan.driver }}
{{- $args := list (print "--data-dir=" $dataDir) }}
{{- if $plan.kubevirt }}{{ $args = append $args "--node-name=$(NODE_NAME)" }}{{ end }}
{{- include "pannier.workload" (merge (dict "kind" "DaemonSet" "account" "node" "token" (or $plan.nodeLocal $plan.kubevirt)) $pod) }}
      {{- include "pannier.hostNetwork" . | nindent 6 }}
      {{- if $plan.disk }}
      # To see which processes have a raw device open.
      hostPID: true
      {{- end }}
      containers:
        {{- include "pannier.plugin" (merge (dict "image" .Values.image "mode" (ternary "monolith" "node" $plan.nodeLocal) "socket" "/csi/csi.sock" "args" $args) $pod) | nindent 8 }}
            - {name: socket, mountPath: /csi}
            {{- include "pannier.hostMounts" $pod | trim | nindent 12 }}
          securityContext: {privileged: true}
        {{- include "pannier.sidecar" (merge (dict "name" "registrar" "args" (list "--csi-address=/csi/csi.sock" "--timeout=30s" (print "--kubelet-registration-path=" $socketDir "/csi.sock"))) $pod) | nindent 8 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
        {{- if $plan.nodeLocal }}
        {{- include "pannier.controllerSidecars" $pod | trim | nindent 8 }}
        {{- end }}
      volumes:
        {{- include "pannier.filesVolume" $pod | nindent 8 }}
        - {name: socket, hostPath: {path: {{ $socketDir | quote }}, type: DirectoryOrCreate}}
        - {name: registration, hostPath: {path: {{ print $kubelet "/plugins_registry" | quote }}, type: Directory}}
        {{- include "pannier.hostVolumes" $pod | trim | nindent 8 }}
{{- end }}
