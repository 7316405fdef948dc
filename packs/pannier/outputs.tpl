[[- $s := dict ]]
[[- template "pannier.pack" (dict "given" (vars .) "settings" $s) ]]
[[- $namespace := $s.namespace | default "default" -]]
Pannier is ready when `nomad plugin status` shows it healthy.
[[- range $s.groups ]]
[[- $id := printf "data-%s" (replace "." "-" .id) ]]

# ---- Save as [[ $id ]].volume.hcl, then: nomad volume create [[ $id ]].volume.hcl
type      = "csi"
plugin_id = "[[ .id ]]"
namespace = "[[ $namespace ]]"
id        = "[[ $id ]]"
name      = "[[ $namespace ]].[[ $id ]]"

capacity_min = "1GiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

# Without this block, even empty, Nomad refuses to grow the volume while a job has it.
mount_options {}
[[- if or .entry.config .entry.config_key ]]

parameters {
  store = "default" # or another store of the config
}
[[- else if .kind.address ]]

# Put in your own server.
parameters {
  [[- range .kind.address ]]
  [[ . ]]
  [[- end ]]
}
[[- if and .kind.login (not .kind.exports) ]]

secrets {
  [[- if eq .entry.backend "beegfs" ]]
  connAuth = "your secret"
  [[- else ]]
  username = "your user"
  password = "your password"
  [[- end ]]
}
[[- end ]]
[[- end ]]

# ---- Put into a group of a job in the namespace [[ $namespace ]]:
volume "data" {
  type            = "csi"
  source          = "[[ $id ]]"
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

# ---- Put into a task of that group:
volume_mount {
  volume      = "data"
  destination = "/data"
}
[[- end ]]
