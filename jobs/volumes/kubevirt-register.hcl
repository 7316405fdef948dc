# A DataVolume that exists and has the plugin's labels.
#
#   nomad volume register jobs/volumes/kubevirt-register.hcl

type      = "csi"
plugin_id = "pannier-kubevirt"
namespace = "default"
id        = "kubevirt-disk"

name        = "default.kubevirt-disk"
external_id = "pvc-data" # the DataVolume's name

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}
