# Nomad policy for each of the plugin's jobs:
#   nomad acl policy apply -namespace default -job pannier-local pannier-local consul/acl/nomad-plugin.hcl
namespace "*" {
  capabilities = [
    "csi-list-volume", # to refuse a name that a volume in another namespace has
    "read-job",        # to learn that the allocation behind a mount has finished
  ]
}

# To refuse an unshared store when one plugin ID runs on several clients.
plugin {
  policy = "read"
}
