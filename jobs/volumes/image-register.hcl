# A disk that Pannier made and Nomad has forgotten, as after `pannier trash restore`.
#
#   nomad volume register jobs/volumes/image-register.hcl

type      = "csi"
plugin_id = "pannier-image"
namespace = "default"
id        = "image-restored"

name        = "default.image-restored"
external_id = "p1:v:..." # the ID that `pannier trash restore` or `pannier status --json` prints

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}
