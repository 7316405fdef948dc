[[- /*
Pannier for Levant. docs/install.md explains the variables.

  levant deploy -var-file jobs/levant/local.yaml jobs/levant/pannier.nomad.tpl
*/ -]]
[[- /* Written by `go generate ./jobs/...`: change jobs/generate, not this file. */ -]]

[[- /* Takes .given, the user's variables. Puts them into .settings, checked and with defaults. */ -]]
[[- define "pannier.settings" ]]
  [[- $s := .settings ]]
  [[- $rules := dict "mode" (dict "shape" "text" "default" "monolith" "pattern" (join "|" .modes | printf "^(%s)$") "complaint" (printf "The value of mode must be %s or %s." (initial .modes | join ", ") (last .modes))) ]]
  [[- $_ := set $rules "backends" (dict "shape" "entries" "default" (list (dict "backend" "local")) "complaint" "The value of backends must be a list of one or more maps, each with a backend.") ]]
  [[- $entryRules := dict ]]
  [[- $_ = set $entryRules "backend" (dict "shape" "text" "default" "" "pattern" "^(local|nfs|smb)$" "complaint" "The value of backend must be local, nfs or smb.") ]]
  [[- $_ = set $entryRules "plugin_id" (dict "shape" "text" "default" "" "pattern" "^(([A-Za-z0-9][A-Za-z0-9._-]*)?)$" "complaint" "The value of plugin_id must be a name of letters, digits, dots, dashes and underscores.") ]]
  [[- $_ = set $entryRules "config" (dict "shape" "text" "default" "") ]]
  [[- $_ = set $entryRules "config_key" (dict "shape" "text" "default" "" "pattern" "^(([A-Za-z0-9_~-][A-Za-z0-9._~/-]*)?)$" "complaint" "The value of config_key must be a path of letters, digits and ._~/- with no leading slash.") ]]
  [[- $_ = set $entryRules "secrets_path" (dict "shape" "text" "default" "" "pattern" "^(([A-Za-z0-9_~-][A-Za-z0-9._~/-]*)?)$" "complaint" "The value of secrets_path must be a path of letters, digits and ._~/- with no leading slash.") ]]
  [[- $_ = set $entryRules "nodes" (dict "shape" "list" "default" (list) "pattern" "^([A-Za-z0-9][A-Za-z0-9._-]*)$" "complaint" "Each item of nodes must be a name of letters, digits, dots, dashes and underscores.") ]]
  [[- $_ = set $entryRules "host_paths" (dict "shape" "list" "default" (list) "pattern" "^(/[^:\\r\\n]*[^:\\s/]/?)$" "complaint" "Each item of host_paths must be an absolute path other than / with no colon.") ]]
  [[- $_ = set $rules "job_name" (dict "shape" "text" "default" "" "pattern" "^(([A-Za-z0-9][A-Za-z0-9_-]*)?)$" "complaint" "The value of job_name must be a name of letters, digits, dashes and underscores.") ]]
  [[- $_ = set $rules "namespace" (dict "shape" "text" "default" "" "pattern" "^(([A-Za-z0-9][A-Za-z0-9_-]*)?)$" "complaint" "The value of namespace must be a name of letters, digits, dashes and underscores.") ]]
  [[- $_ = set $rules "datacenters" (dict "shape" "list" "default" (list "*") "pattern" "^(\\S+)$" "complaint" "Each item of datacenters must be one word with no spaces.") ]]
  [[- $_ = set $rules "node_pool" (dict "shape" "text" "default" "default" "pattern" "^([A-Za-z0-9][A-Za-z0-9_-]*)$" "complaint" "The value of node_pool must be a name of letters, digits, dashes and underscores.") ]]
  [[- $_ = set $rules "constraints" (dict "shape" "constraints" "default" (list) "complaint" "Each item of constraints must have an attribute, may have an operator and a value, and nothing else.") ]]
  [[- $_ = set $rules "controllers" (dict "shape" "scalar" "default" "1" "pattern" "^([1-9][0-9]{0,5})$" "complaint" "The value of controllers must be a whole number from 1 to 999999.") ]]
  [[- $_ = set $rules "driver" (dict "shape" "text" "default" "raw_exec" "pattern" "^(raw_exec|docker|podman)$" "complaint" "The value of driver must be raw_exec, docker or podman.") ]]
  [[- $_ = set $rules "binary" (dict "shape" "text" "default" "/usr/local/bin/pannier" "pattern" "^(/[^:\\r\\n]*[^:\\s/]/?)$" "complaint" "The value of binary must be an absolute path other than / with no colon.") ]]
  [[- $_ = set $rules "image" (dict "shape" "text" "default" "pannier:local" "pattern" "^(\\S+)$" "complaint" "The value of image must be one word with no spaces.") ]]
  [[- $_ = set $rules "privileged" (dict "shape" "scalar" "default" "true" "pattern" "^(true|false)$" "complaint" "The value of privileged must be true or false.") ]]
  [[- $_ = set $rules "data_dir" (dict "shape" "text" "default" "/var/lib/pannier" "pattern" "^(/[^:\\r\\n]*[^:\\s/]/?)$" "complaint" "The value of data_dir must be an absolute path other than / with no colon.") ]]
  [[- $_ = set $rules "node_id" (dict "shape" "text" "default" "${node.unique.id}" "pattern" "^(\\S*\\$\\{[^\\s}]+\\}\\S*)$" "complaint" "The value of node_id must be a value that differs between clients, such as a node attribute.") ]]
  [[- $_ = set $rules "cpu" (dict "shape" "scalar" "default" "100" "pattern" "^([1-9][0-9]{0,5})$" "complaint" "The value of cpu must be a whole number from 1 to 999999.") ]]
  [[- $_ = set $rules "memory" (dict "shape" "scalar" "default" "256" "pattern" "^([1-9][0-9]{0,5})$" "complaint" "The value of memory must be a whole number from 1 to 999999.") ]]
  [[- $_ = set $rules "discovery" (dict "shape" "text" "default" "consul" "pattern" "^(consul|nomad|none)$" "complaint" "The value of discovery must be consul, nomad or none.") ]]
  [[- $_ = set $rules "secrets_from" (dict "shape" "text" "default" "none" "pattern" "^(none|nomad|vault)$" "complaint" "The value of secrets_from must be none, nomad or vault.") ]]
  [[- $_ = set $rules "vault_role" (dict "shape" "text" "default" "" "pattern" "^(([A-Za-z0-9][A-Za-z0-9._-]*)?)$" "complaint" "The value of vault_role must be a name of letters, digits, dots, dashes and underscores.") ]]
  [[- $_ = set $rules "env" (dict "shape" "dict" "default" (dict)) ]]
  [[- $_ = set $rules "log_level" (dict "shape" "text" "default" "info" "pattern" "^(trace|debug|info|warn|error)$" "complaint" "The value of log_level must be trace, debug, info, warn or error.") ]]
  [[- $kinds := dict ]]
  [[- $_ = set $kinds "local" (dict "propagation" "rslave" "on_host" true "login" false "address" (list)) ]]
  [[- $_ = set $kinds "nfs" (dict "propagation" "rshared" "on_host" false "login" false "address" (list "server = \"nas.example.com\"" "share  = \"/export\"")) ]]
  [[- $_ = set $kinds "smb" (dict "propagation" "rshared" "on_host" false "login" true "address" (list "source = \"//nas.example.com/apps\"")) ]]

  [[- range $name, $_ := .given ]]
    [[- if hasKey $entryRules $name ]][[ fail (printf "Move %s into an item of backends." $name) ]][[ end ]]
  [[- end ]]
  [[- template "pannier.read" (dict "given" .given "rules" $rules "into" $s) ]]
  [[- if and $s.vault_role (ne $s.secrets_from "vault") ]][[ fail "Set secrets_from to vault, or remove vault_role." ]][[ end ]]

  [[- $groups := list ]]
  [[- $ids := dict ]]
  [[- range $given := $s.backends ]]
    [[- $b := dict ]]
    [[- template "pannier.read" (dict "given" $given "rules" $entryRules "into" $b) ]]
    [[- $kind := index $kinds $b.backend ]]
    [[- if and $b.config $b.config_key ]][[ fail "Set config or config_key, not both." ]][[ end ]]
    [[- if and (or $b.nodes $b.host_paths) (not $kind.on_host) ]][[ fail "Remove nodes and host_paths: they are only for a back end whose stores are on the clients." ]][[ end ]]
    [[- if and $b.secrets_path (eq $s.secrets_from "none") ]][[ fail "Set secrets_from to nomad or vault, or remove secrets_path." ]][[ end ]]
    [[- if and $b.nodes (ne $s.mode "monolith") ]][[ fail "Remove nodes, or run the monolith: an unshared store needs a controller on its own client." ]][[ end ]]

    [[- /* Nomad interpolates nothing in a plugin ID, so an ID for each node takes a group for each node. */]]
    [[- range $node := $b.nodes | uniq | default (list "") ]]
      [[- $id := list ($b.plugin_id | default (print "pannier-" $b.backend)) $node | compact | join "-" ]]
      [[- if hasKey $ids $id ]][[ fail (printf "Two items of backends have the plugin ID %s: give one another plugin_id." $id) ]][[ end ]]
      [[- $_ = set $ids $id true ]]
      [[- $groups = append $groups (dict "id" $id "node" $node "entry" $b "kind" $kind) ]]
    [[- end ]]
  [[- end ]]
  [[- $_ = set $s "groups" $groups ]]
[[- end ]]

[[- /* Levant's nested maps are not of the type that sprig's functions take, so .given is only ranged over. */ -]]
[[- define "pannier.read" ]]
  [[- $given := dict ]]
  [[- range $name, $value := .given ]]
    [[- if not (hasKey $.rules (toString $name)) ]]
      [[- fail (printf "There is no variable %q here: use one of %s." (toString $name) (keys $.rules | sortAlpha | join ", ")) ]]
    [[- end ]]
    [[- if not (kindIs "invalid" $value) ]][[ $_ := set $given $name $value ]][[ end ]]
  [[- end ]]

  [[- range $name, $rule := .rules ]]
    [[- $value := $rule.default ]]
    [[- if hasKey $given $name ]][[ $value = index $given $name ]][[ end ]]
    [[- if eq $rule.shape "scalar" ]][[ $value = toString $value ]][[ end ]]

    [[- if eq $rule.shape "text" "scalar" ]]
      [[- template "pannier.text" (dict "name" $name "value" $value "rule" $rule) ]]
    [[- else if eq $rule.shape "dict" ]]
      [[- if not (kindIs "map" $value) ]][[ fail (printf "The value of %s must be a map." $name) ]][[ end ]]
      [[- range $key, $item := $value ]]
        [[- template "pannier.text" (dict "name" (printf "%s.%v" $name $key) "value" $item "rule" $rule) ]]
      [[- end ]]
    [[- else if not (kindIs "slice" $value) ]]
      [[- fail (printf "The value of %s must be a list." $name) ]]
    [[- else if eq $rule.shape "list" ]]
      [[- range $value ]][[ template "pannier.text" (dict "name" (print "each item of " $name) "value" . "rule" $rule) ]][[ end ]]
    [[- else ]]
      [[- if and (eq $rule.shape "entries") (not $value) ]][[ fail $rule.complaint ]][[ end ]]
      [[- range $item := $value ]]
        [[- if not (kindIs "map" $item) ]][[ fail $rule.complaint ]][[ end ]]
        [[- if eq $rule.shape "constraints" ]]
          [[- if not (index $item "attribute") ]][[ fail $rule.complaint ]][[ end ]]
          [[- range $key, $text := $item ]]
            [[- if not (eq (toString $key) "attribute" "operator" "value") ]][[ fail $rule.complaint ]][[ end ]]
            [[- template "pannier.text" (dict "name" (print "a constraint's " $key) "value" $text "rule" $rule) ]]
          [[- end ]]
        [[- end ]]
      [[- end ]]
    [[- end ]]
    [[- $_ := set $.into $name $value ]]
  [[- end ]]
[[- end ]]

[[- /* YAML has already turned a bare 010 into 8 and a bare no into false, so only text is taken for text. */ -]]
[[- define "pannier.text" ]]
  [[- if not (kindIs "string" .value) ]]
    [[- fail (printf "The value of %s must be text: put it in quotes, or write it as a multi-line string." .name) ]]
  [[- end ]]
  [[- if not (regexMatch (get .rule "pattern") .value) ]][[ fail (printf "%s It is %q." .rule.complaint .value) ]][[ end ]]
[[- end ]]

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

[[- /* `levant deploy` crashes on a job that names no namespace. */]]
[[- if has (index . "namespace") (list nil "") ]][[ $_ := set . "namespace" (env "NOMAD_NAMESPACE" | default "default") ]][[ end ]]
[[- $settings := dict ]]
[[- template "pannier.settings" (dict "given" . "settings" $settings "modes" (list "monolith" "controller" "node")) ]]
[[- template "pannier.job" (dict "settings" $settings "mode" $settings.mode) -]]
