package windows

import (
	"context"
	"regexp"
	"strings"

	"github.com/pannier-csi/pannier/plugin/backend/smb"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Host makes mappings and links, which only a process of the host itself can.
type Host interface {
	// Mapped reports whether the root is known to have a working mapping.
	Mapped(ctx context.Context, root string) (bool, error)
	// Map maps the root. It keeps a mapping that works, whoever it logs in as, and replaces one that does not.
	Map(ctx context.Context, root string, account smb.Account) error
	// Unmap succeeds if there is no mapping.
	Unmap(ctx context.Context, root string) error
	// LinkRemote makes a link to a folder of a mapped root, and Link makes one to another link.
	LinkRemote(ctx context.Context, path, folder string, account smb.Account) error
	Link(ctx context.Context, path, to string) error
	// Exists never waits for a server.
	Exists(ctx context.Context, path string) (bool, error)
	// Leads reports whether path is a link to something that answers.
	Leads(ctx context.Context, path string) bool
	// Remove removes a link or an empty folder, and never what is behind it or in it.
	Remove(ctx context.Context, path string) error
	// Contained reports whether this process may be unable to open what the host has mapped.
	Contained() bool
}

// causes knows Windows' answers by number, which PowerShell gives, and by their English text, which csi-proxy does.
var causes = []struct {
	answer *regexp.Regexp
	kind   volume.Kind
	mend   string
}{
	{
		regexp.MustCompile(`(?i)error 1219\b|multiple connections`), volume.Refused,
		"Windows allows one login to a server, and something else on this host has another; remove that connection, or give the volume the same credentials",
	},
	{
		regexp.MustCompile(`(?i)error (5|86|1312|132[6-9]|133[01]|1907|1909)\b|password|access is denied|locked out|logon`), volume.Denied,
		"bad credentials: check username, password and domain, and that the account may use this share",
	},
	{regexp.MustCompile(`(?i)error 67\b|network name cannot be found`), volume.Refused, "the server has no such share; check the key source"},
	{
		regexp.MustCompile(`(?i)error 50\b|not supported`), volume.Refused,
		"the server may not offer encryption; turn it on there, or give --require-privacy=false to the plugin, and to csi-proxy if it is used",
	},
}

// explainMap adds the kind and the mend to the host's answer, and takes the password out of it.
func explainMap(root, answer string, account smb.Account) error {
	kind, mend := volume.Unreachable, "check that the server is up and that this host may connect to it"
	answer = strings.ReplaceAll(answer, root, "the share")
	for _, cause := range causes {
		if cause.answer.MatchString(answer) {
			kind, mend = cause.kind, cause.mend
			break
		}
	}
	if password := account.Password.Reveal(); password != "" {
		answer = strings.ReplaceAll(answer, password, account.Password.String())
	}
	return kind.Errorf("cannot map %s: %s; %s", root, oneLine(answer), mend)
}

func oneLine(text string) string {
	return strings.TrimRight(strings.Join(strings.Fields(strings.ToValidUTF8(text, "?")), " "), ".")
}
