{{/* pannier.plan checks the values, and gives as YAML all that follows from the back end. */}}
{{- define "pannier.plan" }}
{{- $v := .Values }}
{{- $backends := list "local" "nfs" "smb" "beegfs" "lustre" "image" "iscsi" "kubevirt" }}
{{- $name := ternary .Release.Name (print "pannier-" .Release.Name) (contains "pannier" .Release.Name) | replace "." "-" }}
{{- $driver := $v.driverName | default (print $v.backend ".pannier.csi") }}
{{- $nodeLocal := has $v.backend (list "local" "image") }}
{{- $kubevirt := eq $v.backend "kubevirt" }}
{{- $infra := and $kubevirt (eq $v.kubevirt.cluster "infra") }}
{{- $controller := ternary (not (empty $v.kubevirt.kubeconfig.secret)) (not $nodeLocal) $kubevirt }}
{{- $attach := has $v.backend (list "iscsi" "kubevirt") }}

{{- if not $v.image }}
{{- fail "image is missing, and Pannier has no published one; build it with `make image IMAGE=<your registry>/pannier:<tag>`, push it, and set image" }}
{{- else if and $v.windows.enabled (ne $v.backend "smb") }}
{{- fail (printf "windows.enabled: Windows nodes serve smb alone, not %s; turn it off, or set backend to smb" $v.backend) }}
{{- else if and $v.windows.enabled (not $v.windows.image) }}
{{- fail "windows.image is missing; build Dockerfile.windows, push the image, and name it here" }}
{{- else if and $v.config $v.existingConfigMap }}
{{- fail "config and existingConfigMap are both set; keep one" }}
{{- else if and $v.secrets $v.existingSecret }}
{{- fail "secrets and existingSecret are both set; keep one" }}
{{- else if and (eq $v.backend "iscsi") (or (not $v.controller.nodeSelector) (gt (int $v.controller.replicas) 1)) }}
{{- fail "the iscsi controller keeps the disks on its own host; choose that host with controller.nodeSelector, and leave controller.replicas at 1" }}
{{- else if and $kubevirt $controller (not $v.kubevirt.labels) }}
{{- fail "kubevirt.labels is missing; give labels that no other tenant's disks have, such as {tenant: blue}" }}
{{- else if and $kubevirt $controller (not $infra) (not $v.kubevirt.infraNamespace) }}
{{- fail "kubevirt.infraNamespace is missing; name the namespace of the virtual machines" }}
{{- else if and (has $v.backend (list "nfs" "smb" "beegfs" "lustre")) (not (or $v.config $v.existingConfigMap $v.storageClasses)) }}
{{- fail (printf "nothing says where the %s server is; declare config.stores.default, or give its address in the parameters of storageClasses" $v.backend) }}
{{- end }}

{{- $port := 0 }}
{{- range $i, $backend := $backends }}{{ if eq $backend $v.backend }}{{ $port = add 29700 (mul 2 $i) }}{{ end }}{{ end }}

{{- $paths := $v.hostPaths }}
{{- range $key, $stores := $v.config }}{{ if eq (lower $key) "stores" }}
{{- range $stores }}{{ range $key, $value := . }}
{{- if and (eq (lower $key) "path") $value }}{{ $paths = append $paths (clean $value) }}{{ end }}
{{- end }}{{ end }}
{{- end }}{{ end }}

{{- $sidecars := list "provisioner" }}
{{- if $attach }}{{ $sidecars = append $sidecars "attacher" }}{{ end }}
{{- /* The resizer cannot be told to keep to one node's volumes. */}}
{{- if not $nodeLocal }}{{ $sidecars = append $sidecars "resizer" }}{{ end }}
{{- if $v.snapshots.enabled }}{{ $sidecars = append $sidecars "snapshotter" }}{{ end }}

{{- toYaml (dict
  "name" $name "driver" $driver "nodeLocal" $nodeLocal "kubevirt" $kubevirt "infra" $infra "controller" $controller
  "attach" $attach "disk" (or $attach (eq $v.backend "image")) "sidecars" $sidecars "port" $port "paths" (uniq $paths)
  "configMap" ($v.existingConfigMap | default $name)
  "secret" ($v.existingSecret | default $name)
  "infraNamespace" ($v.kubevirt.infraNamespace | default .Release.Namespace)
) }}
{{- end }}
