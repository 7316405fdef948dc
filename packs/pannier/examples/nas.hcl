# NFS and SMB in containers, with two controllers for each and the SMB login in Nomad Variables.
mode         = "split"
controllers  = 2
driver       = "docker"
secrets_from = "nomad"

backends = [
  {
    backend = "nfs"
    config  = <<-EOT
      stores:
        default: {server: nas.example.com, share: /export}
    EOT
  },
  {
    backend = "smb"
    config  = <<-EOT
      stores:
        default: {source: //nas.example.com/apps}
    EOT
  },
]
