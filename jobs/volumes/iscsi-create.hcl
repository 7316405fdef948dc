# A new disk on the storage host, which any client can mount. The plugin's config gives the store's portal.
#
#   nomad volume create jobs/volumes/iscsi-create.hcl

type      = "csi"
plugin_id = "pannier-iscsi"
namespace = "default"
id        = "iscsi-data"

# The plugin is told only the name, so put the namespace in it.
name = "default.iscsi-data"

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
