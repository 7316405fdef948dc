# A folder that is already on BeeGFS, such as a volume of beegfs-csi-driver. Pannier never deletes it.
#
#   nomad volume register jobs/volumes/beegfs-register.hcl

type      = "csi"
plugin_id = "pannier-beegfs"
namespace = "default"
id        = "beegfs-archive"

name        = "default.beegfs-archive"
external_id = "default.beegfs-archive" # any text; or beegfs://<sysMgmtdHost>/<folder> and no context

capability {
  access_mode     = "multi-node-multi-writer"
  attachment_mode = "file-system"
}

# subDir is below the store's volDirBasePath.
context {
  store  = "default"
  subDir = "archive"
}
