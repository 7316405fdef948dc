package kubevirt

import (
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (r *rig) definedIn(name string) []vmVolume {
	return mustList[vm](r, vms)[name].Spec.Template.Spec.Volumes
}

// underBothGates runs a test with each of KubeVirt's two ways to hot-plug.
func (r *rig) underBothGates(test func(name string)) {
	test("requested")
	r.with(func() { r.declarative = true })
	test("declared")
}

func (cases) AWriterIsRefusedWhileTheFirstRunsAndTakesOverOnceItHasEnded(r *rig) {
	p := r.controller()
	r.underBothGates(func(name string) {
		id := p.create(order(name))
		p.attach(id, r.namespace+"/a", writer)
		r.fails(p.tryAttach(id, "b", writer), codes.FailedPrecondition, `VM "a", which still runs`)

		r.powerOff("a", "")
		p.attach(id, "b", writer)
		require.Empty(r, r.definedIn("a"), "it would get the disk back when it starts")
		r.boot("a")

		r.powerOff("b", "")
		r.boot("b") // it has the disk again, and nothing mounted
		p.attach(id, "a", writer)
		require.Equal(r, []string{"a"}, r.holders(id))

		r.powerOff("a", "")
		r.boot("a")
		p.attach(id, "a", writer) // its job has come back first
		r.fails(p.tryAttach(id, "b", writer), codes.FailedPrecondition, "still runs")
		p.detach(id, "a")
	})
}

func (cases) AWriterTakesOverFromAnInstanceThatHasFailedAndIsKept(r *rig) {
	p := r.controller()
	id := p.create(order("db"))
	p.attach(id, "a", writer)
	r.with(func() {
		require.NoError(r, r.patch(r.path(instances, "a", "status"), `{"status":{"phase":"Unknown"}}`))
	})
	r.fails(p.tryAttach(id, "b", writer), codes.FailedPrecondition, "still runs")
	r.powerOff("a", "Failed")
	r.fails(p.tryAttach(id, "a", writer), codes.FailedPrecondition, "does not run")
	p.attach(id, "b", writer)
	require.Equal(r, objectOf(id), mustList[vm](r, vms)["a"].Status.VolumeRequests[0].Remove.Name)
}

func (cases) ControllersThatRaceAdmitOneWriter(r *rig) {
	one, two := r.controller(), r.controller()
	id := one.create(order("db"))
	for range 5 {
		failures := together(func() error { return one.tryAttach(id, "a", writer) }, func() error { return two.tryAttach(id, "b", writer) })
		require.ElementsMatch(r, []codes.Code{codes.OK, codes.FailedPrecondition}, []codes.Code{status.Code(failures[0]), status.Code(failures[1])}, "%v", failures)
		require.Len(r, r.holders(id), 1)
		require.NoError(r, one.tryDetach(id, ""))
		require.Empty(r, r.holders(id))
	}
}

func (cases) ADeleteThatOvertakesAnAttachStopsIt(r *rig) {
	one, two := r.controller(), r.controller()
	id := one.create(order("db"))
	r.awaitPhase(id, "Succeeded")
	var overtaken atomic.Bool
	r.interceptWith(func(w http.ResponseWriter, req *http.Request, pass http.Handler) {
		if req.Method == http.MethodPatch && !overtaken.Swap(true) && two.remove(id) != nil {
			r.Error("the delete failed")
		}
		pass.ServeHTTP(w, req)
	})
	r.fails(one.tryAttach(id, "a", writer), codes.NotFound)
	require.Empty(r, r.definedIn("a"))
}

func (cases) AnAttachThatIsUnderWayHoldsBackADeleteAndAnotherWriter(r *rig) {
	one, two := r.controller(), r.controller()
	id := one.create(order("db"))
	r.interceptWith(func(w http.ResponseWriter, req *http.Request, pass http.Handler) {
		if req.Method == http.MethodPut {
			r.intercept.Store(nil)
			for _, err := range together(func() error { return two.briefly().remove(id) }, func() error { return two.briefly().tryAttach(objectOf(id), "b", writer) }) {
				if !strings.Contains(status.Convert(err).Message(), `being plugged into VM "a"`) {
					r.Errorf("a rival got %v", err)
				}
			}
		}
		pass.ServeHTTP(w, req)
	})
	one.attach(id, "a", writer)
}

func (cases) PlugAndUnplugEndOnlyWhenTheInstanceShowsThem(r *rig) {
	p := r.controller()
	id := p.create(order("db"))
	r.awaitPhase(id, "Succeeded")
	r.with(func() { r.noPlugging = true })
	r.fails(p.briefly().tryAttach(id, "a", writer), codes.DeadlineExceeded, "the attachment pod is starting")
	r.with(func() { r.noPlugging, r.noUnplugging = false, true })
	p.attach(id, "a", writer)
	r.fails(p.briefly().tryDetach(id, "a"), codes.DeadlineExceeded, "not yet let go")
	for _, err := range together(func() error { return p.briefly().tryAttach(id, "b", writer) }, func() error { return p.briefly().remove(objectOf(id)) }) {
		r.fails(err, codes.DeadlineExceeded, `VM "a"`)
	}
	r.with(func() { r.noUnplugging = false })
	p.attach(id, "b", writer)
}

func (cases) AnInstanceWithNoVMGetsAndLosesDisks(r *rig) {
	p := r.controller()
	id := p.create(order("db"))
	r.boot("alone")
	p.attach(id, "alone", writer)
	r.fails(p.remove(id), codes.FailedPrecondition, `"alone"`)
	p.detach(id, "alone")

	p.attach(id, "a", writer)
	r.with(func() { require.NoError(r, r.send(http.MethodDelete, r.path(vms, "a"), "{}")) })
	p.detach(id, "a")
}

func (cases) ADiskThatWasRemovedByHandCanStillBeUnplugged(r *rig) {
	p := r.controller()
	id := p.create(order("db"))
	p.attach(id, "a", writer)
	r.with(func() { require.NoError(r, r.send(http.MethodDelete, r.path(dataVolumes, objectOf(id)), "{}")) })
	successor := p.create(order("db"))
	require.NotEqual(r, objectOf(id), objectOf(successor), "the old claim is still there")
	p.detach(id, "a")
	require.Empty(r, r.definedIn("a"))
}

func (cases) SeveralNodesShareOnlyWhatIsSafeToShare(r *rig) {
	p := r.controller()
	r.fails(p.tryAttach(p.create(order("private")), "a", rawWriters), codes.InvalidArgument, "ReadWriteMany")
	req := order("shared")
	req.VolumeCapabilities = []*csi.VolumeCapability{writer, readers, rawWriters}
	id := p.create(req)
	for _, c := range []*csi.VolumeCapability{readers, rawWriters} {
		p.attach(id, "a", c)
		r.fails(p.tryAttach(id, "b", writer), codes.FailedPrecondition, "still runs")
		p.attach(id, "b", c)
		r.fails(p.tryAttach(id, "b", writer), codes.FailedPrecondition, "still runs")
		require.Equal(r, []string{"a", "b"}, r.holders(id))
		require.NoError(r, p.tryDetach(id, ""))
	}
	p.attach(id, "a", writer)
	p.attach(id, "a", readers)
	r.fails(p.tryAttach(id, "b", readers), codes.FailedPrecondition, "still runs")
}

func (cases) AVMTakesNoMoreDisksThanItsLimit(r *rig) {
	p := r.start(launch{vm: "a", config: "stores: {default: {maxVolumes: 1}}"})
	info, err := p.NodeGetInfo(p.ctx, &csi.NodeGetInfoRequest{})
	require.NoError(r, err)
	require.EqualValues(r, 1, info.GetMaxVolumesPerNode())
	one, two := p.create(order("one")), p.create(order("two"))
	p.attach(one, "a", writer)
	p.attach(one, "a", writer)
	r.fails(p.tryAttach(two, "a", writer), codes.ResourceExhausted, "maxVolumes")
	r.fails(p.tryAttach(two, "c", writer), codes.NotFound, "--vm-name")
	p.attach(two, "b", writer)
}

func (cases) AnAttachSaysWhyADiskHasNoStorage(r *rig) {
	p := r.controller()
	id := p.create(order("db", "infraStorageClassName", "typo"))
	r.awaitPhase(id, "Pending")
	r.fails(p.briefly().tryAttach(id, "a", writer), codes.DeadlineExceeded, "no storage class is called typo")
	require.NoError(r, p.remove(id))
	r.awaitCount(dataVolumes, 0)

	late := p.create(order("late", "infraStorageClassName", lateClass))
	_, err := p.trySnapshot("daily", late, "")
	r.fails(err, codes.FailedPrecondition, "first consumer")
	p.attach(late, "a", writer)
}

// lifecycle takes a volume through every call. again gets each call, and must see it through.
func lifecycle(p *plugin, name string, again func(call func() error)) {
	var id, snapshot string
	again(func() error {
		resp, err := p.CreateVolume(p.ctx, order(name, "onDelete", "purge"))
		id = resp.GetVolume().GetVolumeId()
		return err
	})
	again(func() error { return p.tryAttach(id, "a", writer) })
	again(func() error { _, err := p.expand(id, 2*usualSize); return err })
	again(func() error {
		s, err := p.trySnapshot(name, id, "")
		snapshot = s.GetSnapshotId()
		return err
	})
	require.Equal(p.r, []string{id}, p.list())
	p.r.powerOff("a", "")
	again(func() error { return p.tryAttach(id, "b", writer) })
	require.Equal(p.r, []string{"b"}, p.r.holders(id))
	p.r.boot("a")
	again(func() error { return p.tryDetach(id, "b") })
	again(func() error { return p.removeSnapshot(snapshot) })
	again(func() error { return p.remove(id) })
	require.Empty(p.r, slices.Concat(p.r.definedIn("a"), p.r.definedIn("b")))
	require.Empty(p.r, mustList[object](p.r, snapshots))
	require.Empty(p.r, mustList[object](p.r, dataVolumes))
	p.r.awaitCount(claims, 0)
}

// afterEachChange lets the server act on each kind of change that a call makes, and then calls fault for its answer.
func (r *rig) afterEachChange(fault func(w http.ResponseWriter)) (count *atomic.Int32) {
	var seen sync.Map
	count = new(atomic.Int32)
	r.interceptWith(func(w http.ResponseWriter, req *http.Request, pass http.Handler) {
		_, repeated := seen.LoadOrStore(req.Method+req.URL.Path, true)
		if repeated || req.Method == http.MethodGet || strings.Contains(req.URL.Path, "authorization") {
			pass.ServeHTTP(w, req)
			return
		}
		pass.ServeHTTP(httptest.NewRecorder(), req)
		count.Add(1)
		fault(w)
	})
	return count
}

func (cases) EveryCallSurvivesAKillAfterEachOfItsChanges(r *rig) {
	p := r.controller()
	var process atomic.Pointer[os.Process]
	r.underBothGates(func(name string) {
		lifecycle(p, name, func(call func() error) {
			process.Store(p.cmd.Process)
			kills := r.afterEachChange(func(http.ResponseWriter) { _ = process.Load().Kill() })
			for err := call(); err != nil; err = call() {
				r.fails(err, codes.Unavailable)
				p.kill()
				p.run()
				process.Store(p.cmd.Process)
			}
			require.Positive(r, kills.Load())
		})
	})
}

func (cases) EveryCallSurvivesALostAnswer(r *rig) {
	lifecycle(r.controller(), "db", func(call func() error) {
		lost := r.afterEachChange(func(w http.ResponseWriter) { w.WriteHeader(http.StatusBadGateway) })
		require.NoError(r, call())
		require.Positive(r, lost.Load())
	})
}
