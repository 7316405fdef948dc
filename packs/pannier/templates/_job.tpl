[[- /* Written by `go generate ./jobs/...`: change jobs/generate, not this file. */ -]]

[[- /* Writes text as an HCL string. HCL lacks JSON's \b and \f, and gives ${ and %{ a meaning. */ -]]
[[- define "pannier.string" -]]
[[ toJson . | replace `\\` `\u005c` | replace `\b` `\u0008` | replace `\f` `\u000c` | replace `$$` `\u0024\u0024` | replace `${` `$${` | replace `%{` `\u0025{` ]]
[[- end ]]

[[- define "pannier.strings" -]]
[ [[- range $i, $item := . ]][[ if $i ]], [[ end ]][[ template "pannier.string" $item ]][[ end -]] ]
[[- end ]]

[[- /* Takes .settings from pannier.settings, and a .mode of monolith, controller or node. */ -]]
[[- define "pannier.job" ]]
[[- $s := .settings ]]
[[- $job := $s.job_name | default "pannier" ]]
[[- if ne .mode "monolith" ]][[ $job = printf "%s-%s" $job .mode ]][[ end -]]
job "[[ $job ]]" {
  type        = "[[ if eq .mode "controller" ]]service[[ else ]]system[[ end ]]"
  [[- with $s.namespace ]]
  namespace   = "[[ . ]]"
  [[- end ]]
  datacenters = [[ template "pannier.strings" $s.datacenters ]]
  node_pool   = "[[ $s.node_pool ]]"
  priority    = 80

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }
  [[- range $s.constraints ]]

  constraint {
    attribute = [[ template "pannier.string" (index . "attribute") ]]
    operator  = [[ template "pannier.string" (index . "operator" | default "=") ]]
    value     = [[ template "pannier.string" (index . "value" | default "") ]]
  }
  [[- end ]]

  # One client at a time. Mounts outlive the plugin, so running tasks notice nothing.
  update {
    max_parallel     = 1
    stagger          = "30s"
    health_check     = "task_states"
    min_healthy_time = "10s"
  }
  [[- range $s.groups ]]

  group "[[ .id ]]" {
    [[- if eq $.mode "controller" ]]
    count = [[ $s.controllers ]]

    constraint {
      distinct_hosts = true
    }
[[ end ]]
    [[- with .node ]]
    constraint {
      attribute = "${node.unique.name}"
      value     = "[[ . ]]"
    }
[[ end ]]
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
    [[- if .entry.config_key ]]

    consul {}
    [[- end ]]
    [[- if eq $s.discovery "nomad" ]]

    service {
      provider = "nomad"
      name     = "pannier"
      port     = "http"
      tags     = [[ template "pannier.strings" (list .id .entry.backend $.mode) ]]

      check {
        name     = "alive"
        type     = "http"
        path     = "/health"
        interval = "10s"
        timeout  = "5s"
      }
    }
    [[- end ]]

    [[ template "pannier.task" (dict "settings" $s "group" . "job" $job "mode" $.mode) ]]
  }
  [[- end ]]
}
[[ end ]]

[[- define "pannier.task" ]]
[[- $s := .settings ]]
[[- $b := .group.entry ]]
[[- $tokens := ne $s.secrets_from "none" ]]
[[- $items := printf "{{ with $items := nomadVar %q }}" ($b.secrets_path | default (print "nomad/jobs/" .job)) ]]
[[- if eq $s.secrets_from "vault" ]]
  [[- $items = printf "{{ with secret %q }}{{ $items := .Data }}{{ if $items.metadata }}{{ $items = $items.data }}{{ end }}" ($b.secrets_path | default (print "secret/data/" .job)) ]]
[[- end -]]
    task "plugin" {
      driver       = "[[ $s.driver ]]"
      kill_timeout = "30s"

      # Lets the plugin ask Nomad about volumes and allocations.
      identity {
        env = true
      }

      config {
        [[- if eq $s.driver "raw_exec" ]]
        command = [[ template "pannier.string" $s.binary ]]
        [[- else ]]
        image        = [[ template "pannier.string" $s.image ]]
        network_mode = "host"
        privileged   = [[ $s.privileged ]]
        [[- if eq $s.privileged "false" ]]
        cap_add      = ["sys_admin"]
        [[ if eq $s.driver "docker" ]]security_opt = ["apparmor=unconfined"][[ else ]]apparmor_profile = "unconfined"[[ end ]]
        [[- end ]]

        volumes = [
          [[ template "pannier.string" (printf "%s:%s:%s" $s.data_dir $s.data_dir .group.kind.propagation) ]],
          [[- range uniq $b.host_paths ]]
          [[ template "pannier.string" (printf "%s:%s:rslave" . .) ]],
          [[- end ]]
        ]
        [[- end ]]

        args = [
          "serve",
          "--backend=[[ $b.backend ]]",
          "--mode=[[ .mode ]]",
          "--plugin-id=[[ .group.id ]]",
          [[ template "pannier.string" (print "--node-id=" $s.node_id) ]],
          [[ template "pannier.string" (print "--data-dir=" $s.data_dir) ]],
          "--log-level=[[ $s.log_level ]]",
          "--http-addr=${NOMAD_ADDR_http}",
          [[- if or $b.config $b.config_key ]]
          "--config-path=${NOMAD_TASK_DIR}/config.yaml",
          [[- end ]]
          [[- if and $tokens .group.kind.login ]]
          "--secrets-path=${NOMAD_SECRETS_DIR}/secrets.yaml",
          [[- end ]]
          [[- if $tokens ]]
          "--http-token-path=${NOMAD_SECRETS_DIR}/http-token",
          [[- end ]]
          [[- if eq $s.discovery "consul" ]]
          "--consul",
          [[- end ]]
        ]
      }

      env = {
        [[- if $tokens ]]
        "CONSUL_HTTP_TOKEN_FILE" = "${NOMAD_SECRETS_DIR}/consul-token"
        [[- end ]]
        [[- range $name, $value := $s.env ]]
        [[ template "pannier.string" (toString $name) ]] = [[ template "pannier.string" $value ]]
        [[- end ]]
      }

      csi_plugin {
        id             = "[[ .group.id ]]"
        type           = "[[ .mode ]]"
        mount_dir      = "/csi"
        health_timeout = "2m"
      }
      [[- if eq $s.secrets_from "vault" ]]

      vault {
        role        = "[[ $s.vault_role ]]"
        env         = false
        change_mode = "noop"
      }
      [[- end ]]
      [[- with $b.config_key ]]
        [[- template "pannier.file" (list "local/config.yaml" (printf "{{ key %q }}" .)) ]]
      [[- end ]]
      [[- with $b.config ]]
        [[- template "pannier.file" (list "local/config.yaml" (replace "{{" `{{ "{{" }}` .)) ]]
      [[- end ]]
      [[- if and $tokens .group.kind.login ]]

      template {
        data          = <<EOT
[[ $items ]]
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
        destination   = "secrets/secrets.yaml"
        perms         = "0600"
        change_mode   = "signal"
        change_signal = "SIGHUP"
      }
      [[- end ]]
      [[- if $tokens ]]
        [[- range list "consul" "http" ]]
          [[- template "pannier.file" (list (printf "secrets/%s-token" .) (print $items (printf "{{ range $name, $value := $items }}{{ if eq $name \"%s_token\" }}{{ $value }}{{ end }}{{ end }}{{ end }}" .))) ]]
        [[- end ]]
      [[- end ]]

      resources {
        cpu    = [[ $s.cpu ]]
        memory = [[ $s.memory ]]
      }
    }
[[- end ]]

[[- /* Takes a list of the destination and the text for Nomad's template engine. */ -]]
[[- define "pannier.file" ]]

      template {
        data          = [[ template "pannier.string" (last .) ]]
        destination   = "[[ first . ]]"
        perms         = "0600"
        change_mode   = "signal"
        change_signal = "SIGHUP"
      }
[[- end ]]
