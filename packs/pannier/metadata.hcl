app {
  # Pack requires the key. Pannier has no home page.
  url = ""
}

pack {
  name        = "pannier"
  description = "Pannier, a CSI plugin that gives Nomad jobs storage."
  version     = "0.1.0"
}
