//go:build linux

package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

// Report describes every allocation and gives each daemon's last complaints, to explain a failure.
func (c *Cluster) Report() string {
	if c.Nomad == nil {
		return c.daemonLogs()
	}
	allocs, _, err := c.Nomad.Allocations().List(&nomad.QueryOptions{Namespace: "*"})
	if err != nil {
		return fmt.Sprintln(err) + c.daemonLogs()
	}
	return c.describe(allocs) + c.daemonLogs()
}

// Events returns the messages of an allocation's task events, one on each line.
func Events(alloc *nomad.AllocationListStub) string {
	var text strings.Builder
	for _, state := range alloc.TaskStates {
		for _, event := range state.Events {
			fmt.Fprintf(&text, "%s: %s\n", event.Type, event.DisplayMessage)
		}
	}
	return text.String()
}

func (c *Cluster) describe(allocs []*nomad.AllocationListStub) string {
	var text strings.Builder
	for _, alloc := range allocs {
		fmt.Fprintf(&text, "%s (%.8s) on %s is %s\n%s", alloc.Name, alloc.ID, alloc.NodeName, alloc.ClientStatus, tail(alloc.DesiredDescription, 1))
		if alloc.ClientStatus != nomad.AllocClientStatusComplete {
			text.WriteString(tail(Events(alloc), 5) + tail(c.Log(alloc, "stderr"), 10))
		}
	}
	return text.String()
}

// describe adds the scheduler's reasons for placing nothing.
func (j *Job) describe(allocs []*nomad.AllocationListStub) string {
	text := j.cluster.describe(allocs)
	evals, _, _ := j.cluster.Nomad.Jobs().Evaluations(*j.ID, &nomad.QueryOptions{Namespace: *j.Namespace})
	for _, eval := range evals {
		for group, why := range eval.FailedTGAllocs {
			return fmt.Sprintf("%sgroup %s was not placed: %v %v\n", text, group, why.ConstraintFiltered, why.DimensionExhausted)
		}
	}
	return text
}

var trouble = regexp.MustCompile(`(?m)^.*(\[ERROR\]|level=(error|fatal)|Error|panic|failed to|not found).*$`)

func (c *Cluster) daemonLogs() string {
	paths, _ := filepath.Glob(filepath.Join(c.Dir, "log", "*"))
	var text strings.Builder
	for _, path := range paths {
		log, _ := os.ReadFile(path)
		fmt.Fprintf(&text, "%s\n%s", filepath.Base(path), tail(strings.Join(trouble.FindAllString(string(log), -1), "\n"), 10))
	}
	return text.String()
}

// tail indents the last lines of the text.
func tail(text string, count int) string {
	lines := slices.Collect(strings.Lines(text))
	var indented strings.Builder
	for _, line := range lines[max(0, len(lines)-count):] {
		fmt.Fprintf(&indented, "    %.600s\n", strings.TrimSpace(line))
	}
	return indented.String()
}
