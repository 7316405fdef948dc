# Pannier's controller, which creates, deletes and copies volumes. Run node.nomad.hcl beside it.
#
#   nomad job run -var backend=nfs jobs/controller.nomad.hcl
#
# docs/install.md explains the variables.
# Written by `go generate ./jobs/...`: change jobs/generate, not this file.

variable "backend" {
  description = "The kind of storage: local, nfs or smb."
  type        = string
  default     = "local"
  validation {
    condition     = var.backend != "" && regex_replace(var.backend, "^(local|nfs|smb)$", "") == ""
    error_message = "The value of backend must be local, nfs or smb."
  }
}

variable "plugin_id" {
  description = "What volumes give as `plugin_id`. Empty means `pannier-<backend>`."
  type        = string
  default     = ""
  validation {
    condition     = regex_replace(var.plugin_id, "^(([A-Za-z0-9][A-Za-z0-9._-]*)?)$", "") == ""
    error_message = "The value of plugin_id must be a name of letters, digits, dots, dashes and underscores."
  }
}

variable "config" {
  description = "The config file's text. It reaches the plugin as written."
  type        = string
  default     = ""
}

variable "config_key" {
  description = "A Consul KV key that holds the config, in place of `config`."
  type        = string
  default     = ""
  validation {
    condition     = regex_replace(var.config_key, "^(([A-Za-z0-9_~-][A-Za-z0-9._~/-]*)?)$", "") == ""
    error_message = "The value of config_key must be a path of letters, digits and ._~/- with no leading slash."
  }
}

variable "secrets_path" {
  description = "Where the secrets are. Empty means `nomad/jobs/<job>` in Nomad and `secret/data/<job>` in Vault."
  type        = string
  default     = ""
  validation {
    condition     = regex_replace(var.secrets_path, "^(([A-Za-z0-9_~-][A-Za-z0-9._~/-]*)?)$", "") == ""
    error_message = "The value of secrets_path must be a path of letters, digits and ._~/- with no leading slash."
  }
}

variable "nodes" {
  description = "Names of the clients that have an unshared local store. Each gets the plugin ID `<plugin_id>-<name>`."
  type        = list(string)
  default     = []
  validation {
    condition     = !contains([for item in var.nodes : item != "" && regex_replace(item, "^([A-Za-z0-9][A-Za-z0-9._-]*)$", "") == ""], false)
    error_message = "Each item of nodes must be a name of letters, digits, dots, dashes and underscores."
  }
}

variable "host_paths" {
  description = "Each `path` in a local config, so that a container can see it."
  type        = list(string)
  default     = []
  validation {
    condition     = !contains([for item in var.host_paths : item != "" && regex_replace(item, "^(/[^:\\r\\n]*[^:\\s/]/?)$", "") == ""], false)
    error_message = "Each item of host_paths must be an absolute path other than / with no colon."
  }
}

variable "job_name" {
  description = "Empty means the plugin ID for the job files, and `pannier` for Pack and Levant. Split jobs add `-controller` and `-node`."
  type        = string
  default     = ""
  validation {
    condition     = regex_replace(var.job_name, "^(([A-Za-z0-9][A-Za-z0-9_-]*)?)$", "") == ""
    error_message = "The value of job_name must be a name of letters, digits, dashes and underscores."
  }
}

variable "namespace" {
  description = "The job's namespace. Empty leaves it to `NOMAD_NAMESPACE`. Volumes of every namespace can use the plugin."
  type        = string
  default     = ""
  validation {
    condition     = regex_replace(var.namespace, "^(([A-Za-z0-9][A-Za-z0-9_-]*)?)$", "") == ""
    error_message = "The value of namespace must be a name of letters, digits, dashes and underscores."
  }
}

variable "datacenters" {
  description = "Where the plugin runs."
  type        = list(string)
  default     = ["*"]
  validation {
    condition     = !contains([for item in var.datacenters : item != "" && regex_replace(item, "^(\\S+)$", "") == ""], false)
    error_message = "Each item of datacenters must be one word with no spaces."
  }
}

variable "node_pool" {
  description = "The node pool, or `all`."
  type        = string
  default     = "default"
  validation {
    condition     = var.node_pool != "" && regex_replace(var.node_pool, "^([A-Za-z0-9][A-Za-z0-9_-]*)$", "") == ""
    error_message = "The value of node_pool must be a name of letters, digits, dashes and underscores."
  }
}

variable "constraints" {
  description = "Maps with an `attribute`, and optionally an `operator` and a `value`."
  type        = list(map(string))
  default     = []
  validation {
    condition     = !contains([for c in var.constraints : lookup(c, "attribute", "") != "" && length(setunion(keys(c), ["attribute", "operator", "value"])) == 3], false)
    error_message = "Each item of constraints must have an attribute, may have an operator and a value, and nothing else."
  }
}

variable "controllers" {
  description = "How many controllers run in split mode, each on another client."
  type        = number
  default     = 1
  validation {
    condition     = var.controllers != "" && regex_replace(var.controllers, "^([1-9][0-9]{0,5})$", "") == ""
    error_message = "The value of controllers must be a whole number from 1 to 999999."
  }
}

variable "driver" {
  description = "The task driver: raw_exec, docker or podman."
  type        = string
  default     = "raw_exec"
  validation {
    condition     = var.driver != "" && regex_replace(var.driver, "^(raw_exec|docker|podman)$", "") == ""
    error_message = "The value of driver must be raw_exec, docker or podman."
  }
}

variable "binary" {
  description = "The program on each client, for raw_exec."
  type        = string
  default     = "/usr/local/bin/pannier"
  validation {
    condition     = var.binary != "" && regex_replace(var.binary, "^(/[^:\\r\\n]*[^:\\s/]/?)$", "") == ""
    error_message = "The value of binary must be an absolute path other than / with no colon."
  }
}

variable "image" {
  description = "The image, for docker and podman. `make image` builds the default."
  type        = string
  default     = "pannier:local"
  validation {
    condition     = var.image != "" && regex_replace(var.image, "^(\\S+)$", "") == ""
    error_message = "The value of image must be one word with no spaces."
  }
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
  validation {
    condition     = var.data_dir != "" && regex_replace(var.data_dir, "^(/[^:\\r\\n]*[^:\\s/]/?)$", "") == ""
    error_message = "The value of data_dir must be an absolute path other than / with no colon."
  }
}

variable "node_id" {
  description = "What tells the clients apart. Local volumes are tied to it."
  type        = string
  default     = "$${node.unique.id}"
  validation {
    condition     = var.node_id != "" && regex_replace(var.node_id, "^(\\S*\\$\\{[^\\s}]+\\}\\S*)$", "") == ""
    error_message = "The value of node_id must be a value that differs between clients, such as a node attribute."
  }
}

variable "cpu" {
  description = "MHz for each instance."
  type        = number
  default     = 100
  validation {
    condition     = var.cpu != "" && regex_replace(var.cpu, "^([1-9][0-9]{0,5})$", "") == ""
    error_message = "The value of cpu must be a whole number from 1 to 999999."
  }
}

variable "memory" {
  description = "MB for each instance."
  type        = number
  default     = 256
  validation {
    condition     = var.memory != "" && regex_replace(var.memory, "^([1-9][0-9]{0,5})$", "") == ""
    error_message = "The value of memory must be a whole number from 1 to 999999."
  }
}

variable "discovery" {
  description = "Where each instance is listed as the service `pannier`: consul, nomad or none."
  type        = string
  default     = "consul"
  validation {
    condition     = var.discovery != "" && regex_replace(var.discovery, "^(consul|nomad|none)$", "") == ""
    error_message = "The value of discovery must be consul, nomad or none."
  }
}

variable "secrets_from" {
  description = "What holds the stores' credentials and the tokens: none, nomad or vault."
  type        = string
  default     = "none"
  validation {
    condition     = var.secrets_from != "" && regex_replace(var.secrets_from, "^(none|nomad|vault)$", "") == ""
    error_message = "The value of secrets_from must be none, nomad or vault."
  }
}

variable "vault_role" {
  description = "The Vault role. Empty means the cluster's default role."
  type        = string
  default     = ""
  validation {
    condition     = regex_replace(var.vault_role, "^(([A-Za-z0-9][A-Za-z0-9._-]*)?)$", "") == ""
    error_message = "The value of vault_role must be a name of letters, digits, dots, dashes and underscores."
  }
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
  validation {
    condition     = var.log_level != "" && regex_replace(var.log_level, "^(trace|debug|info|warn|error)$", "") == ""
    error_message = "The value of log_level must be trace, debug, info, warn or error."
  }
}

locals {
  backend = {
    "local" : { propagation = "rslave", on_host = true, login = false }
    "nfs" : { propagation = "rshared", on_host = false, login = false }
    "smb" : { propagation = "rshared", on_host = false, login = true }
  }[var.backend]

  plugin_id = var.plugin_id != "" ? var.plugin_id : "pannier-${var.backend}"
  job       = "${var.job_name != "" ? var.job_name : replace(local.plugin_id, ".", "-")}-controller"
  container = var.driver != "raw_exec"
  confined  = local.container && !var.privileged
  groups    = [{ id = local.plugin_id }]

  has_config  = var.config != "" || var.config_key != ""
  has_tokens  = var.secrets_from != "none"
  has_secrets = local.has_tokens && local.backend.login

  config = var.config_key != "" ? "{{ key \"${var.config_key}\" }}" : replace(var.config, "{{", "{{ \"{{\" }}")

  items = (var.secrets_from == "vault"
    ? format("{{ with secret %q }}{{ $items := .Data }}{{ if $items.metadata }}{{ $items = $items.data }}{{ end }}", var.secrets_path != "" ? var.secrets_path : "secret/data/${local.job}")
    : format("{{ with $items := nomadVar %q }}", var.secrets_path != "" ? var.secrets_path : "nomad/jobs/${local.job}")
  )

  secrets = <<EOT
${local.items}
{{- range $name, $value := $items }}
  {{- if not (eq $name "consul_token" "http_token") }}
    {{- $store := or (regexReplaceAll "_?[^_]*$" "" $name) "default" }}
    {{- scratch.MapSet "/" $store true }}
    {{- scratch.MapSet $store $name (print $value) }}
  {{- end }}
{{- end -}}
stores:
{{- range $store, $_ := scratch.Get "/" }}
  {{ printf "%+q" $store }}:
  {{- range $name, $value := scratch.Get $store }}
    {{ printf "%+q: %+q" (regexReplaceAll ".*_" "" $name) $value }}
  {{- end }}
{{- end }}
{{- end }}
EOT

  token = "{{ range $name, $value := $items }}{{ if eq $name \"%s_token\" }}{{ $value }}{{ end }}{{ end }}{{ end }}"

  # A validation block sees one variable, and Nomad's HCL has no error function: parseint fails and shows its argument.
  checks = [for problem in compact([
    var.config != "" && var.config_key != "" ? "Set config or config_key, not both." : "",
    !local.backend.on_host && length(concat(var.nodes, var.host_paths)) > 0 ? "Remove nodes and host_paths: they are only for a back end whose stores are on the clients." : "",
    var.secrets_from == "none" && var.secrets_path != "" ? "Set secrets_from to nomad or vault, or remove secrets_path." : "",
    var.secrets_from != "vault" && var.vault_role != "" ? "Set secrets_from to vault, or remove vault_role." : "",
    length(var.nodes) > 0 ? "Remove nodes, or run the monolith: an unshared store needs a controller on its own client." : "",
  ]) : parseint(problem, 10)]
}

job "pannier" {
  id          = local.job
  name        = local.job
  type        = "service"
  namespace   = var.namespace != "" ? var.namespace : null
  datacenters = var.datacenters
  node_pool   = var.node_pool
  priority    = 80

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }

  dynamic "constraint" {
    for_each = var.constraints
    content {
      attribute = constraint.value.attribute
      operator  = lookup(constraint.value, "operator", "=")
      value     = lookup(constraint.value, "value", "")
    }
  }

  # One client at a time. Mounts outlive the plugin, so running tasks notice nothing.
  update {
    max_parallel     = 1
    stagger          = "30s"
    health_check     = "task_states"
    min_healthy_time = "10s"
  }

  dynamic "group" {
    for_each = local.groups
    labels   = [group.value.id]
    content {
      count = var.controllers

      constraint {
        distinct_hosts = true
      }

      # Never give up: without its plugin, a client can neither mount nor unmount.
      restart {
        attempts = 10
        interval = "5m"
        delay    = "5s"
        mode     = "delay"
      }

      # The port is dynamic because several plugins can share a client.
      network {
        mode = "host"
        port "http" {}
      }

      # Asks for the workload identity with which a template reads Consul's keys.
      dynamic "consul" {
        for_each = compact([var.config_key])
        content {}
      }

      # In Consul the plugin registers itself, with a check for each store.
      dynamic "service" {
        for_each = var.discovery == "nomad" ? ["pannier"] : []
        content {
          provider = "nomad"
          name     = service.value
          port     = "http"
          tags     = [group.value.id, var.backend, "controller"]

          check {
            name     = "alive"
            type     = "http"
            path     = "/health"
            interval = "10s"
            timeout  = "5s"
          }
        }
      }

      task "plugin" {
        driver       = var.driver
        kill_timeout = "30s"

        # Lets the plugin ask Nomad about volumes and allocations.
        identity {
          env = true
        }

        # A null leaves the setting out.
        config {
          command      = local.container ? null : var.binary
          image        = local.container ? var.image : null
          network_mode = local.container ? "host" : null
          privileged   = local.container ? var.privileged : null
          cap_add      = local.confined ? ["sys_admin"] : null
          security_opt = local.confined && var.driver == "docker" ? ["apparmor=unconfined"] : null

          apparmor_profile = local.confined && var.driver == "podman" ? "unconfined" : null

          volumes = !local.container ? null : concat(
            ["${var.data_dir}:${var.data_dir}:${local.backend.propagation}"],
            [for path in distinct(var.host_paths) : "${path}:${path}:rslave"],
          )

          args = compact([
            "serve",
            "--backend=${var.backend}",
            "--mode=controller",
            "--plugin-id=${group.value.id}",
            "--node-id=${var.node_id}",
            "--data-dir=${var.data_dir}",
            "--log-level=${var.log_level}",
            "--http-addr=$${NOMAD_ADDR_http}",
            local.has_config ? "--config-path=$${NOMAD_TASK_DIR}/config.yaml" : "",
            local.has_secrets ? "--secrets-path=$${NOMAD_SECRETS_DIR}/secrets.yaml" : "",
            local.has_tokens ? "--http-token-path=$${NOMAD_SECRETS_DIR}/http-token" : "",
            var.discovery == "consul" ? "--consul" : "",
          ])
        }

        env = merge(local.has_tokens ? { CONSUL_HTTP_TOKEN_FILE = "$${NOMAD_SECRETS_DIR}/consul-token" } : {}, var.env)

        csi_plugin {
          id             = group.value.id
          type           = "controller"
          mount_dir      = "/csi"
          health_timeout = "2m"
        }

        dynamic "vault" {
          for_each = var.secrets_from == "vault" ? [var.vault_role] : []
          content {
            role        = vault.value
            env         = false
            change_mode = "noop"
          }
        }

        dynamic "template" {
          for_each = [for file in [
            { wanted = local.has_config, data = local.config, destination = "local/config.yaml" },
            { wanted = local.has_secrets, data = local.secrets, destination = "secrets/secrets.yaml" },
            { wanted = local.has_tokens, data = "${local.items}${format(local.token, "consul")}", destination = "secrets/consul-token" },
            { wanted = local.has_tokens, data = "${local.items}${format(local.token, "http")}", destination = "secrets/http-token" },
          ] : file if file.wanted]
          content {
            data          = template.value.data
            destination   = template.value.destination
            perms         = "0600"
            change_mode   = "signal"
            change_signal = "SIGHUP"
          }
        }

        resources {
          cpu    = var.cpu
          memory = var.memory
        }
      }
    }
  }
}
