// Package doctor finds what is wrong on a host and in a cluster, and the commands that mend it. It changes nothing.
package doctor

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/hashicorp/nomad/api"
	"github.com/moby/sys/mountinfo"

	"github.com/pannier-csi/pannier/plugin/status"
)

// Check names a kind of finding.
type Check string

// The checks.
const (
	Module          Check = "module"
	Tool            Check = "tool"
	Propagation     Check = "propagation"
	SocketPath      Check = "socket-path"
	Access          Check = "access"
	Plugin          Check = "plugin"
	Consul          Check = "consul"
	Config          Check = "config"
	Store           Check = "store"
	DuplicateNodeID Check = "duplicate-node-id"
	StuckClaim      Check = "stuck-claim"
	LeakedMount     Check = "leaked-mount"
	StaleHold       Check = "stale-hold"
	OrphanVolume    Check = "orphan-volume"
)

// order puts causes before their effects.
var order = []Check{
	Module, Tool, Propagation, SocketPath, Access, Plugin, Consul, Config, Store,
	DuplicateNodeID, StuckClaim, LeakedMount, StaleHold, OrphanVolume,
}

// settle is how long Nomad gets to finish something before it counts as stuck.
const settle = 10 * time.Second

// Finding is one thing that is wrong.
type Finding struct {
	Check   Check  `json:"check"`
	Subject string `json:"subject"`
	Problem string `json:"problem"`
	// Mend is one line for a shell. Where only a person can choose the mend, it is a comment.
	Mend string `json:"mend"`
}

// Result is all that an examination found.
type Result struct {
	Checked  string    `json:"checked"`
	Findings []Finding `json:"findings"`
	Notes    []string  `json:"notes,omitempty"` // what could not be checked
}

type examination struct {
	host    Host
	cluster *status.Cluster
	client  *api.Client
	mounts  []*mountinfo.Info // this host's
	starts  map[string]string // what startPlugin gave, by plugin ID
	mu      sync.Mutex
	Result
}

// Examine checks this host, and a cluster that was collected with the client.
func Examine(ctx context.Context, host Host, cluster *status.Cluster, client *api.Client) Result {
	e := &examination{
		host: host, cluster: cluster, client: client, starts: map[string]string{},
		Result: Result{Findings: []Finding{}, Notes: slices.Clone(cluster.Notes)},
	}
	backends := e.checkHost(ctx)
	e.checkPlugins()
	e.checkStores()
	e.checkNodeIDs()
	e.checkHolds(ctx)
	if cluster.Nomad {
		e.checkClaims(ctx)
		e.checkStranded(ctx)
		e.checkMounts(ctx)
		e.checkOrphans()
	}
	e.Checked = fmt.Sprintf("this host (for %s), %s and %s", strings.Join(backends, ", "),
		english.Plural(len(cluster.Instances), "plugin", ""), english.Plural(len(cluster.Volumes), "volume", ""))
	slices.SortFunc(e.Findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(slices.Index(order, a.Check), slices.Index(order, b.Check)),
			cmp.Compare(a.Mend, b.Mend), cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Problem, b.Problem))
	})
	slices.Sort(e.Notes)
	e.Findings, e.Notes = slices.Compact(e.Findings), slices.Compact(e.Notes)
	return e.Result
}

func (e *examination) find(check Check, subject, problem, mend string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	// A line break in a name would end a comment and start a command.
	if strings.HasPrefix(mend, "#") {
		mend = status.Printable(mend)
	}
	e.Findings = append(e.Findings, Finding{check, subject, problem, mend})
}

func (e *examination) note(format string, args ...any) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.Notes = append(e.Notes, fmt.Sprintf(format, args...))
}

// maxShown bounds the findings of one check in the text, so that a thousand of one kind do not bury the rest.
const maxShown = 20

// Print writes the result for people. Findings that share a mend come together, with the mend once.
func (r Result) Print(w io.Writer) error {
	out := bufio.NewWriter(w)
	line := func(format string, args ...any) { fmt.Fprintln(out, status.Printable(fmt.Sprintf(format, args...))) }
	for _, check := range order {
		all := slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Check != check })
		shown := all[:min(len(all), maxShown)]
		for i, f := range shown {
			line("[%s] %s", f.Check, f.Subject)
			line("    %s", f.Problem)
			if i+1 == len(shown) || shown[i+1].Mend != f.Mend {
				line("  mend:")
				line("    %s", f.Mend)
				line("")
			}
		}
		if len(all) > len(shown) {
			line("[%s] and %d more; --json lists them all", check, len(all)-len(shown))
			line("")
		}
	}
	for _, note := range r.Notes {
		line("Note: %s", note)
	}
	verdict := "nothing is wrong"
	if len(r.Findings) > 0 {
		verdict = english.Plural(len(r.Findings), "finding", "")
	}
	line("Checked %s: %s.", r.Checked, verdict)
	return out.Flush()
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_@%+=:,./-]+$`)

// command makes a shell line in which each word stays one word.
func command(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
