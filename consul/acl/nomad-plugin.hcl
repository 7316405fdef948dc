# Nomad policy for the plugin's job:
#   nomad acl policy apply -namespace default -job pannier pannier-plugin consul/acl/nomad-plugin.hcl
namespace "*" {
  capabilities = [
    "csi-list-volume", # to refuse a name that a volume in another namespace has
    "read-job",        # to learn that the allocation behind a mount has finished
  ]
}
