package main

import "strings"

// rule says which text is allowed, as a pattern for the whole text and as the words that follow "must be".
type rule struct{ Pattern, Want string }

func oneOf(choices ...string) rule {
	last := len(choices) - 1
	return rule{strings.Join(choices, "|"), strings.Join(choices[:last], ", ") + " or " + choices[last]}
}

func (r rule) orEmpty() rule { return rule{"(" + r.Pattern + ")?", r.Want} }

var (
	name     = rule{`[A-Za-z0-9][A-Za-z0-9_-]*`, "a name of letters, digits, dashes and underscores"}
	dotted   = rule{`[A-Za-z0-9][A-Za-z0-9._-]*`, "a name of letters, digits, dots, dashes and underscores"}
	word     = rule{`\S+`, "one word with no spaces"}
	keyPath  = rule{`[A-Za-z0-9_~-][A-Za-z0-9._~/-]*`, "a path of letters, digits and ._~/- with no leading slash"}
	hostPath = rule{`/[^:\r\n]*[^:\s/]/?`, "an absolute path other than / with no colon"}
	positive = rule{`[1-9][0-9]{0,5}`, "a whole number from 1 to 999999"}
)

// variables is the one list behind the job files, the pack, the Levant template and the table in the manual.
var variables = []variable{
	{Name: "backend", Kind: text, Default: "local", Rule: oneOf(backendNames()...), PerBackend: true,
		Help: "The kind of storage: " + oneOf(backendNames()...).Want + "."},
	{Name: "plugin_id", Kind: text, Rule: dotted.orEmpty(), PerBackend: true,
		Help: "What volumes give as `plugin_id`. Empty means `pannier-<backend>`."},
	{Name: "config", Kind: text, PerBackend: true,
		Help: "The config file's text. Nothing in it is interpolated."},
	{Name: "config_key", Kind: text, Rule: keyPath.orEmpty(), PerBackend: true,
		Help: "A Consul KV key that holds the config, in place of `config`."},
	{Name: "secrets_path", Kind: text, Rule: keyPath.orEmpty(), PerBackend: true,
		Help: "Where the secrets are. Empty means `nomad/jobs/<job>` in Nomad and `secret/data/<job>` in Vault."},
	{Name: "nodes", Kind: list, Rule: dotted, PerBackend: true,
		Help: "Names of the clients that have an image store, or a local one that is not shared. Each gets the plugin ID `<plugin_id>-<name>`."},
	{Name: "host_paths", Kind: list, Rule: hostPath, PerBackend: true,
		Help: "Each `path` in the config, so that a container can see it."},
	{Name: "storage_host", Kind: text, Rule: dotted.orEmpty(), PerBackend: true,
		Help: "For iscsi, the name of the client that has the store. The one controller, or the monolith, runs there."},

	{Name: "job_name", Kind: text, Rule: name.orEmpty(),
		Help: "Empty means the plugin ID for the job files, and `pannier` for Pack and Levant. Split jobs add `-controller` and `-node`."},
	{Name: "namespace", Kind: text, Rule: name.orEmpty(),
		Help: "The job's namespace. Empty leaves it to `NOMAD_NAMESPACE`. Volumes of every namespace can use the plugin."},
	{Name: "datacenters", Kind: list, Default: "*", Rule: word,
		Help: "Where the plugin runs."},
	{Name: "node_pool", Kind: text, Default: "default", Rule: name,
		Help: "The node pool, or `all`."},
	{Name: "constraints", Kind: constraints,
		Help: "Maps with an `attribute`, and optionally an `operator` and a `value`."},
	{Name: "controllers", Kind: number, Default: "1", Rule: positive,
		Help: "How many controllers run in split mode, each on another client."},

	{Name: "driver", Kind: text, Default: "raw_exec", Rule: oneOf("raw_exec", "docker", "podman"),
		Help: "The task driver: raw_exec, docker or podman."},
	{Name: "binary", Kind: text, Default: "/usr/local/bin/pannier", Rule: hostPath,
		Help: "The program on each client, for raw_exec."},
	{Name: "image", Kind: text, Default: "pannier:local", Rule: word,
		Help: "The image, for docker and podman. `make image` builds the default."},
	{Name: "privileged", Kind: flag, Default: "true",
		Help: "With false, a container gets only `sys_admin` and no AppArmor profile."},
	{Name: "data_dir", Kind: text, Default: "/var/lib/pannier", Rule: hostPath,
		Help: "The plugin's folder on each client. It holds the default store of local, image and iscsi."},
	{Name: "node_id", Kind: text, Default: "${node.unique.id}", Rule: rule{`\S*\$\{[^\s}]+\}\S*`, "a value that differs between clients, such as a node attribute"},
		Help: "What tells the clients apart. Local volumes are tied to it."},
	{Name: "cpu", Kind: number, Default: "100", Rule: positive,
		Help: "MHz for each instance."},
	{Name: "memory", Kind: number, Default: "256", Rule: positive,
		Help: "MB for each instance."},

	{Name: "discovery", Kind: text, Default: "consul", Rule: oneOf("consul", "nomad", "none"),
		Help: "Where each instance is listed as the service `pannier`: consul, nomad or none."},
	{Name: "secrets_from", Kind: text, Default: "none", Rule: oneOf("none", "nomad", "vault"),
		Help: "What holds the stores' credentials and the tokens: none, nomad or vault."},
	{Name: "vault_role", Kind: text, Rule: dotted.orEmpty(),
		Help: "The Vault role. Empty means the cluster's default role."},
	{Name: "env", Kind: dict,
		Help: "More environment variables, such as `CONSUL_HTTP_ADDR`. Not for secrets."},
	{Name: "log_level", Kind: text, Default: "info", Rule: oneOf("trace", "debug", "info", "warn", "error"),
		Help: "How much the plugin logs: trace, debug, info, warn or error."},
}
