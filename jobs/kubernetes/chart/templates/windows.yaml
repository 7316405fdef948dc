{{- $plan := include "pannier.plan" . | fromYaml }}
{{- if .Values.windows.enabled }}
{{- $pod := dict "root" . "plan" $plan "role" "windows" }}
{{- $onHost := .Values.windows.hostProcess }}
{{- $kubelet := trimSuffix `\` .Values.windows.kubeletDir }}
{{- $socketDir := print $kubelet `\plugins\` $plan.driver }}
{{- $registry := print $kubelet `\plugins_registry` }}
{{- $socket := print (ternary $socketDir `C:\csi` $onHost) `\csi.sock` }}
{{- $pipes := list "csi-proxy-filesystem-v1" "csi-proxy-smb-v1" }}
{{- include "pannier.workload" (merge (dict "kind" "DaemonSet" "account" "node" "token" false) $pod) }}
      {{- if $onHost }}
      hostNetwork: true
      securityContext:
        windowsOptions: {hostProcess: true, runAsUserName: 'NT AUTHORITY\SYSTEM'}
      {{- end }}
      containers:
        {{- include "pannier.plugin" (merge (dict "image" .Values.windows.image "mode" "node" "socket" $socket "args" (list (print "--host-process=" $onHost))) $pod) | nindent 8 }}
          {{- if $onHost }}
          command: [pannier.exe]
          {{- else }}
            - {name: socket, mountPath: 'C:\csi'}
            - {name: kubelet, mountPath: {{ $kubelet | quote }}}
            {{- range $pipes }}
            - {name: {{ . }}, mountPath: '\\.\pipe\{{ . }}'}
            {{- end }}
          {{- end }}
        {{- include "pannier.sidecar" (merge (dict "name" "registrar" "args" (list
          (print "--csi-address=unix://" $socket) "--timeout=30s"
          (print "--kubelet-registration-path=" $socketDir `\csi.sock`)
          (print "--plugin-registration-path=" (ternary $registry `C:\registration` $onHost)))) $pod) | nindent 8 }}
          {{- if $onHost }}
          command: [csi-node-driver-registrar.exe]
          {{- else }}
          volumeMounts:
            - {name: socket, mountPath: 'C:\csi'}
            - {name: registration, mountPath: 'C:\registration'}
          {{- end }}
      volumes:
        {{- include "pannier.filesVolume" $pod | nindent 8 }}
        {{- if not $onHost }}
        - {name: socket, hostPath: {path: {{ $socketDir | quote }}, type: DirectoryOrCreate}}
        - {name: registration, hostPath: {path: {{ $registry | quote }}, type: Directory}}
        - {name: kubelet, hostPath: {path: {{ $kubelet | quote }}, type: Directory}}
        {{- range $pipes }}
        - {name: {{ . }}, hostPath: {path: '\\.\pipe\{{ . }}'}}
        {{- end }}
        {{- end }}
{{- end }}
