# A new volume on an SMB share.
#
#   nomad volume create jobs/volumes/smb-create.hcl

type      = "csi"
plugin_id = "pannier-smb"
namespace = "default"
id        = "smb-data"

# The plugin is told only the name, so put the namespace in it.
name = "default.smb-data"

capacity_min = "1GiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

# Without this block, even empty, Nomad refuses to grow the volume while a job has it.
mount_options {}

# The plugin's config gives this store's source and its secrets give the login, so no password stands here.
parameters {
  store = "default"
}
