//go:build linux

package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/prometheus/procfs"

	"github.com/pannier-csi/pannier/test/lab"
)

const ownID, peerID = "pannier-local", "peer"

// withCluster gives work a Nomad client that runs the shipped job.
func (r *run) withCluster(work func(*lab.Cluster)) {
	c := must(lab.Start(lab.Options{Clients: 1}))
	defer func() { check(c.Close()) }()
	c.Authorize(r, ownID)
	c.Submit(r, c.ParseFile(r, "jobs/monolith.nomad.hcl", "binary="+r.binary, "discovery=nomad"))
	c.AwaitPlugin(r, ownID, 1, 1)
	work(c)
}

// clusterColumn counts the whole machine's processor time, since most of it is Nomad's.
func clusterColumn(name string) *column {
	c := newColumn(name)
	c.cpu = func() time.Duration {
		all := must(must(procfs.NewDefaultFS()).Stat()).CPUTotal
		return time.Duration((all.User + all.Nice + all.System + all.IRQ + all.SoftIRQ) * float64(time.Second))
	}
	return c
}

func (r *run) createIn(c *lab.Cluster, pluginID string, ids ...string) {
	bare := strings.NewReplacer("[", "-", "]", "") // not every plugin takes the brackets of per_alloc in a name
	var request nomad.CSIVolumeCreateRequest
	for _, id := range ids {
		request.Volumes = append(request.Volumes, &nomad.CSIVolume{
			ID: id, Name: bare.Replace(id), Namespace: nomad.DefaultNamespace, PluginID: pluginID, RequestedCapacityMin: gib,
			RequestedCapabilities: []*nomad.CSIVolumeCapability{{
				AccessMode: nomad.CSIVolumeAccessModeSingleNodeWriter, AttachmentMode: nomad.CSIVolumeAttachmentModeFilesystem,
			}},
		})
	}
	must(c.Nomad.Raw().Write("/v1/volume/csi/"+ids[0]+"/create", request, nil, new(nomad.WriteOptions).WithContext(r.ctx)))
}

func (r *run) registered() {
	var columns []*column
	r.withCluster(func(c *lab.Cluster) {
		made := 0
		for _, size := range []int{r.volumes, growth * r.volumes} {
			var ids []string
			for ; made < size; made++ {
				ids = append(ids, fmt.Sprint(prefix, made))
			}
			for batch := range slices.Chunk(ids, 100) {
				r.createIn(c, ownID, batch...)
			}
			times := clusterColumn(fmt.Sprint(size))
			r.operate(times, size, c.Env())
			times.repeat("Nomad's own list", r.rounds, func() {
				stubs, _, err := c.Nomad.CSIVolumes().List(nil)
				expect("volumes in Nomad", len(must(stubs, err)), size)
			})
			columns = append(columns, times)
		}
	})
	r.print("Volumes that Nomad knows, none mounted", columns...)
}

// allocations gives turns to Pannier, to the peer, and to a job with no volumes, which shows what Nomad itself takes.
func (r *run) allocations() {
	ids := []string{ownID}
	bare, times := clusterColumn("no volumes"), []*column{clusterColumn("pannier")}
	r.withCluster(func(c *lab.Cluster) {
		if r.peerJob != "" {
			c.Submit(r, c.Parse(r, string(must(os.ReadFile(r.peerJob)))))
			c.AwaitPlugin(r, peerID, 1, 1)
			ids, times = append(ids, peerID), append(times, clusterColumn(peerID))
		}
		for round := range r.rounds {
			r.runJob(c, bare, fmt.Sprint("bare-", round), "", func() {})
			for i := range ids {
				turn := (i + round) % len(ids)
				r.withVolumes(c, times[turn], ids[turn], fmt.Sprint(ids[turn], "-", round))
			}
		}
	})
	r.print(fmt.Sprintf("%d allocations on one client, each with a volume", r.allocs), times...)
	r.print("The same job with no volumes", bare)
}

func (r *run) withVolumes(c *lab.Cluster, times *column, pluginID, name string) {
	id := func(i int) string { return fmt.Sprintf("%s[%d]", name, i) }
	times.each("create, each", r.allocs, func(i int) { r.createIn(c, pluginID, id(i)) })
	r.runJob(c, times, name, name, func() {
		expect("mounts", len(c.Nodes[0].Mounts(r, "/"+pluginID+"/per-alloc/")), r.allocs)
	})
	expect("mounts", len(c.Nodes[0].Mounts(r, "/"+pluginID+"/per-alloc/")), 0)
	times.each("delete, each", r.allocs, func(i int) {
		// A plugin may refuse while it still has a call for the volume in hand.
		lab.Wait(r, "volume "+id(i)+" to be deleted", func() error {
			return c.Nomad.CSIVolumes().DeleteOpts(&nomad.CSIVolumeDeleteRequest{ExternalVolumeID: id(i)}, nil)
		})
	})
}

// runJob starts the allocations and stops them again. A stop is over when no task runs and no claim is left.
func (r *run) runJob(c *lab.Cluster, times *column, name, volume string, whileRunning func()) {
	task := lab.Task{Name: name, Script: "sleep 3600 & wait", Count: r.allocs, Service: true, Volume: volume, PerAlloc: volume != ""}
	summarised := func(done func(nomad.TaskGroupSummary) bool) func() bool {
		return func() bool {
			summary, _, err := c.Nomad.Jobs().Summary(name, nil)
			group := must(summary, err).Summary["main"]
			expect("failed allocations", group.Failed, 0)
			return done(group)
		}
	}
	times.once("start, all", func() {
		c.Run(r, task)
		r.await(summarised(func(group nomad.TaskGroupSummary) bool { return group.Running == r.allocs }))
	})
	whileRunning()
	times.once("stop, all", func() {
		_, _, err := c.Nomad.Jobs().Deregister(name, false, nil)
		check(err)
		r.await(summarised(func(group nomad.TaskGroupSummary) bool { return group.Complete == r.allocs }))
		r.await(func() bool {
			stubs, _, err := c.Nomad.CSIVolumes().List(nil)
			return !slices.ContainsFunc(must(stubs, err), func(v *nomad.CSIVolumeListStub) bool { return v.CurrentWriters > 0 })
		})
	})
}

// await polls evenly, where lab.Wait slows down and would add that to the time.
func (r *run) await(done func() bool) {
	for start := time.Now(); !done(); time.Sleep(50 * time.Millisecond) {
		if check(r.ctx.Err()); time.Since(start) > 2*lab.Patience {
			r.Fatalf("Nomad has not started or stopped the allocations in %s", 2*lab.Patience)
		}
	}
}
