# A LUN of an existing target. Pannier formats it only if it is blank, and never deletes it.
#
#   nomad volume register jobs/volumes/iscsi-register.hcl

type      = "csi"
plugin_id = "pannier-iscsi"
namespace = "default"
id        = "iscsi-lun"

name        = "default.iscsi-lun"
external_id = "default.iscsi-lun" # any text: the context says where the disk is

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

# For CHAP, add a secrets block with username and password, or give this portal to a store that has them.
context {
  portal = "san.example.com:3260"
  iqn    = "iqn.2003-01.com.example:data"
  lun    = "0"
}
