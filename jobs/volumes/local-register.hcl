# A folder that is already in a local store. Pannier never deletes it.
#
#   nomad volume register jobs/volumes/local-register.hcl

type      = "csi"
plugin_id = "pannier-local"
namespace = "default"
id        = "archive"

name        = "default.archive"
external_id = "default.archive" # any text: the context says where the data is

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

# The folder, from the store's path: here /var/lib/pannier/store/archive.
context {
  store  = "default"
  subDir = "archive"
}
