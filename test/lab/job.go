//go:build linux

package lab

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

// Parse has the nomad command parse a job, with variables written as name=value.
func (c *Cluster) Parse(t T, hcl string, vars ...string) *nomad.Job {
	t.Helper()
	args := []string{"job", "run", "-output"}
	for _, v := range vars {
		args = append(args, "-var", v)
	}
	var parsed struct{ Job *nomad.Job }
	check(t, json.Unmarshal([]byte(c.MustCLI(t, hcl, append(args, "-")...)), &parsed))
	return parsed.Job
}

// ParseFile is Parse for a file of the repository, such as "jobs/monolith.nomad.hcl".
func (c *Cluster) ParseFile(t T, name string, vars ...string) *nomad.Job {
	t.Helper()
	return c.Parse(t, ReadRepoFile(t, name), vars...)
}

// Job is a job that Nomad has been given.
type Job struct {
	*nomad.Job
	cluster *Cluster
}

// Submit registers a job, or a new version of it, and does not wait.
func (c *Cluster) Submit(t T, job *nomad.Job) *Job {
	t.Helper()
	job.Canonicalize()
	allowOldConsul(job)
	_, _, err := c.Nomad.Jobs().Register(job, &nomad.WriteOptions{Namespace: *job.Namespace})
	check(t, err)
	return &Job{Job: job, cluster: c}
}

// Job returns a job of the default namespace that was submitted some other way.
func (c *Cluster) Job(t T, id string) *Job {
	t.Helper()
	job, _, err := c.Nomad.Jobs().Info(id, nil)
	check(t, err)
	return &Job{Job: job, cluster: c}
}

// allowOldConsul replaces Nomad's hidden demand for Consul 1.8, which conda-forge does not have.
func allowOldConsul(job *nomad.Job) {
	old := nomad.NewConstraint("${attr.consul.version}", "semver", ">= 1.7.0")
	lower := func(services []*nomad.Service, constraints *[]*nomad.Constraint) {
		if slices.ContainsFunc(services, func(s *nomad.Service) bool { return s.Provider != "nomad" }) &&
			!slices.ContainsFunc(*constraints, func(c *nomad.Constraint) bool { return c.LTarget == old.LTarget }) {
			*constraints = append(*constraints, old)
		}
	}
	for _, group := range job.TaskGroups {
		lower(group.Services, &group.Constraints)
		for _, task := range group.Tasks {
			lower(task.Services, &task.Constraints)
		}
	}
}

// Allocations lists the job's allocations, oldest first.
func (j *Job) Allocations() ([]*nomad.AllocationListStub, error) {
	allocs, _, err := j.cluster.Nomad.Jobs().Allocations(*j.ID, false, &nomad.QueryOptions{Namespace: *j.Namespace})
	slices.Reverse(allocs)
	return allocs, err
}

// Await waits until count allocations have the client status, and returns them, oldest first.
// It gives up on a batch job whose allocations have all ended.
func (j *Job) Await(t T, status string, count int) (found []*nomad.AllocationListStub) {
	t.Helper()
	Wait(t, fmt.Sprintf("%d %s allocation(s) of job %s", count, status, *j.ID), func() error {
		allocs, err := j.Allocations()
		if err != nil {
			return err
		}
		found = nil
		for _, alloc := range allocs {
			if alloc.ClientStatus == status && (status != nomad.AllocClientStatusRunning || alloc.DesiredStatus == nomad.AllocDesiredStatusRun) {
				found = append(found, alloc)
			}
		}
		if len(found) >= count {
			return nil
		}
		err = fmt.Errorf("there are %d:\n%s", len(found), j.describe(allocs))
		if *j.Type == nomad.JobTypeBatch && len(allocs) >= count && !slices.ContainsFunc(allocs, live) {
			return finalError{err}
		}
		return err
	})
	return found
}

func live(alloc *nomad.AllocationListStub) bool {
	return alloc.ClientStatus == nomad.AllocClientStatusPending || alloc.ClientStatus == nomad.AllocClientStatusRunning
}

// Output waits for a batch job's one allocation to succeed, and returns what it printed.
func (j *Job) Output(t T) string {
	t.Helper()
	return j.cluster.Log(j.Await(t, nomad.AllocClientStatusComplete, 1)[0], "stdout")
}

// Stop stops the job and waits until none of its allocations is left running.
func (j *Job) Stop(t T) {
	t.Helper()
	_, _, err := j.cluster.Nomad.Jobs().Deregister(*j.ID, false, &nomad.WriteOptions{Namespace: *j.Namespace})
	check(t, err)
	Wait(t, "job "+*j.ID+" to stop", func() error {
		allocs, err := j.Allocations()
		if slices.ContainsFunc(allocs, live) {
			return fmt.Errorf("it has:\n%s", j.describe(allocs))
		}
		return err
	})
}

// NodeOf returns the node that an allocation was placed on.
func (c *Cluster) NodeOf(alloc *nomad.AllocationListStub) *Node {
	return c.Nodes[slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.Name == alloc.NodeName })]
}

// Log returns the "stdout" or "stderr" of an allocation's tasks. It reads the node's disk, so the node may be dead.
func (c *Cluster) Log(alloc *nomad.AllocationListStub, stream string) string {
	paths, _ := filepath.Glob(c.NodeOf(alloc).Disk(NomadDataDir + "/alloc/" + alloc.ID + "/alloc/logs/*." + stream + ".[0-9]*"))
	var log strings.Builder
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		log.Write(text)
	}
	return log.String()
}
