# A folder that is already on Lustre or EXAScaler. Pannier never deletes it.
#
#   nomad volume register jobs/volumes/lustre-register.hcl

type      = "csi"
plugin_id = "pannier-lustre"
namespace = "default"
id        = "lustre-archive"

name        = "default.lustre-archive"
external_id = "default.lustre-archive" # any text: the context says where the data is

capability {
  access_mode     = "multi-node-multi-writer"
  attachment_mode = "file-system"
}

# Leave subDir out to mount the whole of exaFS.
context {
  exaFS  = "mgs.example.com@tcp:/fs/nomad"
  subDir = "archive"
}
