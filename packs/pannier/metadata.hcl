app {
  # Pack requires the key. Pannier has no home page.
  url = ""
}

pack {
  name        = "pannier"
  description = "Pannier, a CSI plugin that gives Nomad jobs local, NFS and SMB volumes."
  version     = "0.1.0"
}
