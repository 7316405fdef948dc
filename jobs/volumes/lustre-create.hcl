# A new volume on Lustre or EXAScaler.
#
#   nomad volume create jobs/volumes/lustre-create.hcl

type      = "csi"
plugin_id = "pannier-lustre"
namespace = "default"
id        = "lustre-data"

# The plugin is told only the name, so put the namespace in it.
name = "default.lustre-data"

capacity_min = "1GiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

# Without this block, even empty, Nomad refuses to grow the volume while a job has it.
mount_options {}

# Or name a store of the plugin's config: store = "default".
parameters {
  exaFS       = "mgs.example.com@tcp:/fs/nomad"
  stripeCount = "2"
}
