# A new volume on an NFS server.
#
#   nomad volume create jobs/volumes/nfs-create.hcl

type      = "csi"
plugin_id = "pannier-nfs"
namespace = "default"
id        = "nfs-data"

# The plugin is told only the name, so put the namespace in it.
name = "default.nfs-data"

capacity_min = "1GiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

# Without this block, even empty, Nomad refuses to grow the volume while a job has it.
mount_options {}

# Or name a store of the plugin's config: store = "default".
parameters {
  server = "nas.example.com"
  share  = "/export"
}
