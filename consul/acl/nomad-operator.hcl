# Nomad policy for whoever runs `pannier status` or `pannier doctor`. It changes nothing, so mends need more.
namespace "*" {
  capabilities = ["csi-list-volume", "read-job"]
}

# The namespace of the plugin's job. Nomad uses the closest match alone, so this repeats the list above.
namespace "default" {
  capabilities = [
    "csi-list-volume",
    "read-job",
    "list-jobs", # to find a plugin's job that was stopped
    "read-fs",   # to read the token that opens a plugin's volume details
  ]
}

plugin {
  policy = "read"
}
