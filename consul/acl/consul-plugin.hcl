# Consul policy for the plugin's token: it registers its own service and checks, and reads nothing else.
service "pannier" {
  policy = "write"
}
