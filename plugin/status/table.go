package status

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/plugin/web"
)

// Printable keeps names and messages from moving a terminal's cursor.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return '?'
	}, text)
}

// Short is the start of a Nomad ID, as Nomad's commands show and accept it.
func Short(id string) string { return id[:min(len(id), 8)] }

// Print writes the cluster as tables.
func (c *Cluster) Print(w io.Writer) error {
	out := bufio.NewWriter(w)
	gap := ""
	section := func(title, header string, rows [][]string) {
		if len(rows) == 0 {
			return
		}
		fmt.Fprintf(out, "%s%s\n", gap, title)
		gap = "\n"
		table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		if header != "" {
			fmt.Fprintln(table, header)
		}
		for _, row := range rows {
			for i, cell := range row {
				row[i] = cmp.Or(Printable(cell), "-")
			}
			fmt.Fprintln(table, strings.Join(row, "\t"))
		}
		_ = table.Flush() // out keeps the error
	}
	section("Plugins", "PLUGIN\tBACK END\tMODE\tHOST\tADDRESS\tVERSION\tMOUNTS\tSTATE", c.pluginRows())
	section("Stores", "STORE\tPLUGIN\tHOST\tSIZE\tFREE\tSTATE", c.storeRows())
	section("Volumes", "VOLUME\tNAMESPACE\tPLUGIN\tSTORE\tSIZE\tUSED\tFILES\tIN USE BY", c.volumeRows())
	if slices.ContainsFunc(c.Volumes, func(v *Volume) bool { return v.Capacity > 0 && !v.SizeEnforced }) {
		fmt.Fprintln(out, "* No quota holds the volume to this size.")
	}
	if age, measured := c.oldestUsage(); measured {
		fmt.Fprintf(out, "Use was measured up to %s ago.\n", age)
	}
	section("Copies", "KIND\tNAME\tSOURCE\tHOST\tRUNNING\tFILES\tCOPIED", c.copyRows())
	section("Problems (`pannier doctor` gives the mends)", "", lines(c.problems()))
	section("Notes", "", lines(c.Notes))
	return out.Flush()
}

func lines(texts []string) (rows [][]string) {
	for _, text := range texts {
		rows = append(rows, []string{"- " + text})
	}
	return rows
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func (c *Cluster) pluginRows() (rows [][]string) {
	for _, i := range c.Instances {
		mounts := ""
		if i.Detailed && i.Publishes() {
			mounts = strconv.Itoa(len(i.Mounts))
		}
		rows = append(rows, []string{i.PluginID, i.Backend, i.Mode, i.Host(), i.Address, i.Version, mounts, cmp.Or(string(i.State), "no answer")})
	}
	return rows
}

// Sighting is a store as some plugins, which agree about it, see it.
type Sighting struct {
	volume.Health
	By []*Instance
}

// Hosts names the machines, or counts them if they are many.
func (s Sighting) Hosts() string {
	var hosts []string
	for _, i := range s.By {
		hosts = append(hosts, i.Host())
	}
	slices.Sort(hosts)
	if hosts = slices.Compact(hosts); len(hosts) > 3 {
		return fmt.Sprintf("%s and %d more", hosts[0], len(hosts)-1)
	}
	return strings.Join(hosts, ", ")
}

// Sightings lists the stores. A shared one comes once, unless its plugins disagree about its health.
func (c *Cluster) Sightings() []*Sighting {
	var all []*Sighting
	known := map[[5]string]*Sighting{}
	for _, i := range c.Instances {
		for _, store := range i.Stores {
			key := [5]string{i.PluginID, store.Store, store.StoreID, string(store.State), string(store.Cause)}
			if known[key] == nil {
				known[key] = &Sighting{Health: store}
				all = append(all, known[key])
			}
			known[key].By = append(known[key].By, i)
		}
	}
	return all
}

func (c *Cluster) storeRows() (rows [][]string) {
	for _, s := range c.Sightings() {
		total, free := "", ""
		if s.Bytes > 0 {
			total, free = size(s.Bytes), fmt.Sprintf("%s (%.0f%%)", size(s.Free), 100*float64(s.Free)/float64(s.Bytes))
		}
		rows = append(rows, []string{s.Store, s.By[0].PluginID, s.Hosts(), total, free, string(s.State)})
	}
	return rows
}

// HostOf names the machine that has a node ID, if a plugin there has answered.
func (c *Cluster) HostOf() func(node string) string {
	hosts := map[string]string{}
	for _, i := range c.Instances {
		hosts[i.Node] = cmp.Or(i.Process.Host, hosts[i.Node])
	}
	return func(node string) string { return cmp.Or(hosts[node], node) }
}

func (c *Cluster) volumeRows() (rows [][]string) {
	hostOf := c.HostOf()
	for _, v := range c.Volumes {
		label, capacity, used, files := v.Label(), "", "", ""
		if c.Nomad && v.NomadID == "" {
			label += " (not in Nomad)"
		}
		if v.Capacity > 0 {
			if capacity = size(v.Capacity); !v.SizeEnforced {
				capacity += "*"
			}
		}
		if v.Usage != nil {
			used, files = size(v.Usage.Bytes), humanize.Comma(v.Usage.Files)
		}
		rows = append(rows, []string{label, v.Namespace, v.PluginID, v.Store, capacity, used, files, users(v, hostOf)})
	}
	return rows
}

func (c *Cluster) oldestUsage() (age time.Duration, measured bool) {
	for _, v := range c.Volumes {
		if v.Usage != nil {
			age, measured = max(age, c.Time.Sub(v.Usage.Measured)), true
		}
	}
	return age.Truncate(time.Second) + time.Second, measured
}

// users names Nomad's claims, and the holds that tell something that the claims do not.
func users(v *Volume, hostOf func(string) string) string {
	var all []string
	for _, claim := range v.Claims {
		use := "read"
		if claim.Write {
			use = "write"
		}
		if claim.Status != "running" {
			use += ", " + claim.Status
		}
		who := Short(claim.AllocID)
		if claim.Status != Gone {
			who = fmt.Sprintf("%s %s on %s", claim.Job, who, claim.Node)
		}
		all = append(all, fmt.Sprintf("%s (%s)", who, use))
	}
	for _, hold := range v.Holds {
		switch {
		case hold.Silent:
			all = append(all, fmt.Sprintf("%s (%s, silent)", hostOf(hold.Node), hold.Use))
		case len(v.Claims) == 0 || hold.Use == "copy":
			all = append(all, fmt.Sprintf("%s (%s)", hostOf(hold.Node), hold.Use))
		}
	}
	if all = slices.Compact(all); len(all) > 3 {
		all = append(all[:2], fmt.Sprintf("%d more", len(all)-2))
	}
	return strings.Join(all, "; ")
}

func (c *Cluster) copyRows() (rows [][]string) {
	for _, i := range c.Instances {
		for _, running := range i.Copies {
			source, copied := running.Source, size(running.Bytes)
			if id, err := volume.ParseID(source); err == nil {
				source = id.Key
			}
			if at := slices.IndexFunc(c.Volumes, func(v *Volume) bool { return v.ID == running.Source }); at >= 0 {
				source = c.Volumes[at].Label()
				copied += ofAbout(c.Volumes[at].Usage)
			}
			age := max(c.Time.Sub(running.Started), 0).Round(time.Second)
			rows = append(rows, []string{running.Kind, running.Name, source, i.Host(), age.String(), humanize.Comma(running.Files), copied})
		}
	}
	return rows
}

func ofAbout(usage *web.Usage) string {
	if usage == nil {
		return ""
	}
	return " of about " + size(usage.Bytes)
}

func (c *Cluster) problems() []string {
	problems := slices.Clone(c.Failures)
	for _, i := range c.Instances {
		for _, p := range [][2]string{{"", i.Error}, {"reload rejected: ", i.Rejected}, {"not in Consul: ", i.Consul}} {
			if p[1] != "" {
				problems = append(problems, fmt.Sprintf("%s: %s%s", i, p[0], p[1]))
			}
		}
	}
	for _, s := range c.Sightings() {
		if s.State != volume.Passing && s.Reason != "" {
			problems = append(problems, fmt.Sprintf("store %s on %s: %s", s.Store, s.Hosts(), s.Reason))
		}
	}
	return problems
}
