# A folder that is already on an NFS server. Pannier never deletes it.
#
#   nomad volume register jobs/volumes/nfs-register.hcl

type      = "csi"
plugin_id = "pannier-nfs"
namespace = "default"
id        = "nfs-archive"

name        = "default.nfs-archive"
external_id = "default.nfs-archive" # any text: the context says where the data is

capability {
  access_mode     = "multi-node-multi-writer"
  attachment_mode = "file-system"
}

# Leave subDir out to mount the whole export.
context {
  server = "nas.example.com"
  share  = "/export"
  subDir = "archive"
}
