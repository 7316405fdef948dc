# A new disk in the KubeVirt cluster, which is plugged into the client that needs it.
#
#   nomad volume create jobs/volumes/kubevirt-create.hcl

type      = "csi"
plugin_id = "pannier-kubevirt"
namespace = "default"
id        = "kubevirt-data"

# The plugin is told only the name, so put the namespace in it.
name = "default.kubevirt-data"

capacity_min = "1GiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

# Without this block, even empty, Nomad refuses to grow the volume while a job has it.
mount_options {
  fs_type = "ext4" # or xfs
}

parameters {
  infraStorageClassName = "standard"
  bus                   = "scsi"
}
