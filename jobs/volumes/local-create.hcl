# A new volume on a client's own disk. If the plugin's job sets `nodes`, add -<client name> to plugin_id.
#
#   nomad volume create jobs/volumes/local-create.hcl

type      = "csi"
plugin_id = "pannier-local"
namespace = "default"
id        = "data"

# The plugin is told only the name, so put the namespace in it.
name = "default.data"

capacity_min = "1GiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

# Without this block, even empty, Nomad refuses to grow the volume while a job has it.
mount_options {}

parameters {
  store = "default"
}
