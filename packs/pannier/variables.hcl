# Written by `go generate ./jobs/...`: change jobs/generate, not this file.

variable "mode" {
  description = "With monolith, one job does everything. With split, there is a controller job and a node job."
  type        = string
  default     = "monolith"
}

variable "backends" {
  description = <<-EOT
    One item for each plugin. An item needs `backend`, and may have the other keys:
      backend: The kind of storage: local, nfs or smb.
      plugin_id: What volumes give as `plugin_id`. Empty means `pannier-<backend>`.
      config: The config file's text. It reaches the plugin as written.
      config_key: A Consul KV key that holds the config, in place of `config`.
      secrets_path: Where the secrets are. Empty means `nomad/jobs/<job>` in Nomad and `secret/data/<job>` in Vault.
      nodes: Names of the clients that have an unshared local store. Each gets the plugin ID `<plugin_id>-<name>`.
      host_paths: Each `path` in a local config, so that a container can see it.
  EOT
  type        = any
  default     = [{ backend = "local" }]
}

variable "job_name" {
  description = "Empty means the plugin ID for the job files, and `pannier` for Pack and Levant. Split jobs add `-controller` and `-node`."
  type        = string
  default     = ""
}

variable "namespace" {
  description = "The job's namespace. Empty leaves it to `NOMAD_NAMESPACE`. Volumes of every namespace can use the plugin."
  type        = string
  default     = ""
}

variable "datacenters" {
  description = "Where the plugin runs."
  type        = list(string)
  default     = ["*"]
}

variable "node_pool" {
  description = "The node pool, or `all`."
  type        = string
  default     = "default"
}

variable "constraints" {
  description = "Maps with an `attribute`, and optionally an `operator` and a `value`."
  type        = list(map(string))
  default     = []
}

variable "controllers" {
  description = "How many controllers run in split mode, each on another client."
  type        = number
  default     = 1
}

variable "driver" {
  description = "The task driver: raw_exec, docker or podman."
  type        = string
  default     = "raw_exec"
}

variable "binary" {
  description = "The program on each client, for raw_exec."
  type        = string
  default     = "/usr/local/bin/pannier"
}

variable "image" {
  description = "The image, for docker and podman. `make image` builds the default."
  type        = string
  default     = "pannier:local"
}

variable "privileged" {
  description = "With false, a container gets only `sys_admin` and no AppArmor profile."
  type        = bool
  default     = true
}

variable "data_dir" {
  description = "The plugin's folder on each client. It holds the default local store."
  type        = string
  default     = "/var/lib/pannier"
}

variable "node_id" {
  description = "What tells the clients apart. Local volumes are tied to it."
  type        = string
  default     = "$${node.unique.id}"
}

variable "cpu" {
  description = "MHz for each instance."
  type        = number
  default     = 100
}

variable "memory" {
  description = "MB for each instance."
  type        = number
  default     = 256
}

variable "discovery" {
  description = "Where each instance is listed as the service `pannier`: consul, nomad or none."
  type        = string
  default     = "consul"
}

variable "secrets_from" {
  description = "What holds the stores' credentials and the tokens: none, nomad or vault."
  type        = string
  default     = "none"
}

variable "vault_role" {
  description = "The Vault role. Empty means the cluster's default role."
  type        = string
  default     = ""
}

variable "env" {
  description = "More environment variables, such as `CONSUL_HTTP_ADDR`. Not for secrets."
  type        = map(string)
  default     = {}
}

variable "log_level" {
  description = "How much the plugin logs: trace, debug, info, warn or error."
  type        = string
  default     = "info"
}
