# A new disk of a fixed size on a client. If the plugin's job sets `nodes`, add -<client name> to plugin_id.
#
#   nomad volume create jobs/volumes/image-create.hcl

type      = "csi"
plugin_id = "pannier-image"
namespace = "default"
id        = "image-data"

# The plugin is told only the name, so put the namespace in it.
name = "default.image-data"

capacity_min = "1GiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

# Without this block, even empty, Nomad refuses to grow the volume while a job has it.
mount_options {
  fs_type = "ext4" # or xfs. Remove this line to get the store's fsType
}

parameters {
  store = "default"
}
