//go:build linux

package lab

import (
	"cmp"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

// Task describes a job that runs a busybox shell script, and is never restarted.
type Task struct {
	Name      string
	Script    string // stops at the first failure; Nomad expands ${...} in it
	Namespace string
	Driver    string // "exec" unless given
	User      string // the exec driver's default is nobody
	Node      *Node  // any unless given
	Count     int    // 1 unless given
	Service   bool   // a service job, which Nomad moves when its node is drained or lost; else a batch job

	Volume     string // mounted at /data
	AccessMode string // single-node-writer unless given
	ReadOnly   bool
	PerAlloc   bool
	Block      bool // /data is a device, and the task's container is privileged so that it may open it
}

// Run submits the task's job and does not wait.
func (c *Cluster) Run(t T, task Task) *Job {
	t.Helper()
	return c.Submit(t, task.Job())
}

// prelude has the script write its own logs, because Nomad can miss the output of a container that ends at once.
const prelude = "exec >/alloc/logs/script.stdout.0 2>/alloc/logs/script.stderr.0; trap exit INT TERM\n"

// Job builds the task's job.
func (task Task) Job() *nomad.Job {
	main := nomad.NewTask("main", cmp.Or(task.Driver, "exec")).
		SetConfig("command", "/bin/sh").SetConfig("args", []string{"-ec", prelude + task.Script}).
		Require(&nomad.Resources{CPU: new(100), MemoryMB: new(128)})
	main.User = task.User
	main.LogConfig = &nomad.LogConfig{Disabled: new(true)}
	if task.Driver == "docker" {
		main.SetConfig("image", BusyboxImage).SetConfig("network_mode", "none")
	}

	group := nomad.NewTaskGroup("main", cmp.Or(task.Count, 1)).AddTask(main)
	group.RestartPolicy = &nomad.RestartPolicy{Attempts: new(0), Mode: new("fail")}
	group.ReschedulePolicy = &nomad.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
	if task.Node != nil {
		group.Constrain(nomad.NewConstraint("${node.unique.name}", "=", task.Node.Name))
	}
	if task.Volume != "" {
		group.Volumes = map[string]*nomad.VolumeRequest{"data": {
			Name: "data", Type: "csi", Source: task.Volume, ReadOnly: task.ReadOnly, PerAlloc: task.PerAlloc,
			AttachmentMode: "file-system", AccessMode: cmp.Or(task.AccessMode, "single-node-writer"),
		}}
		main.VolumeMounts = []*nomad.VolumeMount{{Volume: new("data"), Destination: new("/data")}}
		if task.Block {
			group.Volumes["data"].AttachmentMode = "block-device"
			main.SetConfig("privileged", true)
		}
	}

	job := nomad.NewBatchJob(task.Name, task.Name, "global", 50).AddDatacenter("*").AddTaskGroup(group)
	job.Namespace = new(cmp.Or(task.Namespace, nomad.DefaultNamespace))
	if task.Service {
		job.Type = new(nomad.JobTypeService)
		group.ReschedulePolicy = &nomad.ReschedulePolicy{Unlimited: new(true), Delay: new(5 * time.Second), DelayFunction: new("constant")}
		// A deployment would hold a failed allocation's replacement back.
		group.Update = &nomad.UpdateStrategy{MaxParallel: new(0)}
	}
	return job
}
