# Consul policy for whoever runs `pannier status` or `pannier doctor`.
service "pannier" {
  policy = "read"
}

# Consul hides a service's instances on nodes that the token cannot read.
node_prefix "" {
  policy = "read"
}
