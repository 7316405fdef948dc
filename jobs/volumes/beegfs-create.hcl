# A new volume on BeeGFS.
#
#   nomad volume create jobs/volumes/beegfs-create.hcl

type      = "csi"
plugin_id = "pannier-beegfs"
namespace = "default"
id        = "beegfs-data"

# The plugin is told only the name, so put the namespace in it.
name = "default.beegfs-data"

capacity_min = "1GiB"

capability {
  access_mode     = "multi-node-multi-writer"
  attachment_mode = "file-system"
}

# Without this block, even empty, Nomad refuses to grow the volume while a job has it.
mount_options {}

# The plugin's config gives this store's sysMgmtdHost and volDirBasePath, and its secrets give connAuth.
parameters {
  store = "default"
}
