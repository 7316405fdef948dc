# A folder that is already on an SMB share. Pannier never deletes it.
#
#   nomad volume register jobs/volumes/smb-register.hcl

type      = "csi"
plugin_id = "pannier-smb"
namespace = "default"
id        = "smb-archive"

name        = "default.smb-archive"
external_id = "default.smb-archive" # any text: the context says where the data is

capability {
  access_mode     = "multi-node-multi-writer"
  attachment_mode = "file-system"
}

# The plugin's config gives this store's source and its secrets give the login. Leave subDir out to mount the whole share.
context {
  store  = "default"
  subDir = "archive"
}
