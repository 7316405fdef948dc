package conformance

import (
	"errors"
	"fmt"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (r *rig) gaveUp(err error) {
	r.Helper()
	require.Contains(r, []codes.Code{codes.Unavailable, codes.DeadlineExceeded}, status.Code(err), "the answer was: %v", err)
	require.ErrorContains(r, err, `"default"`)
}

func (stalledStore) AStalledStoreDelaysNothingElseAndComesBack(r *rig) {
	stalling, healthy, stall := r.stallable(r)
	r.store, r.named["healthy"] = stalling, &healthy
	n := r.start()
	// Only the calls that must give up get the short limit, so that a busy machine fails none of the others.
	limit := func(text, marker string) {
		r.top["callTimeout"] = text
		r.named[marker] = r.named["healthy"]
		n.reload()
		r.eventually(func() error { return n.createError(volume{name: marker, params: settings{"store": marker}}) })
	}
	v := n.fill(volume{name: "db"}, "rows")
	var mounts []*mount
	for range 3 {
		mounts = append(mounts, n.mount(v))
	}
	idle := n.create(volume{name: "idle"})
	limit("3s", "short")
	threads := len(n.proc("task/*"))

	resume := stall()
	defer resume()
	count := r.count(200, 60)
	for _, err := range together(count, func(i int) error {
		switch i % 3 {
		case 0:
			return n.createError(volume{name: fmt.Sprint("v", i)})
		case 1:
			return n.tryDelete(idle)
		default:
			return n.claim(v).attach()
		}
	}) {
		r.gaveUp(err)
	}
	require.Less(r, len(n.proc("task/*")), threads+count/2, "threads pile up")

	limit("8m", "long")
	n.probe()
	n.holds(n.fill(volume{name: "elsewhere", params: settings{"store": "healthy"}}, "fine"), "fine")
	require.NoError(r, errors.Join(together(100, func(i int) error { return mounts[i%2].unpublish() })...))
	require.Empty(r, r.mountsBelow(mounts[0].target))
	require.Empty(r, r.mountsBelow(mounts[1].target))
	require.NoError(r, mounts[0].unstage())
	require.Less(r, len(n.proc("task/*")), threads+count/2, "threads pile up")

	resume()
	r.eventually(func() error { return n.createError(volume{name: "after"}) })
	n.holds(v, "rows")
	require.Equal(r, "rows", mounts[2].read("rows"))
	n.unmountAll()
	// No call that gave up may have left a hold.
	r.eventually(func() error { return n.tryDelete(v) })
}

func (stalledStore) APluginStartsAndUnmountsWhileItsStoreIsStalled(r *rig) {
	var stall func() func()
	r.store, _, stall = r.stallable(r)
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	m := n.mount(v)
	n.stop()

	resume := stall()
	defer resume()
	r.top["callTimeout"] = "5s"
	n.writeConfig()
	n.start()
	r.gaveUp(n.createError(volume{name: "new"}))
	m.unmount()
	n.probe()

	resume()
	r.top["callTimeout"] = "8m"
	n.reload()
	r.eventually(func() error { return n.createError(volume{name: "new"}) })
	r.eventually(func() error { return n.tryDelete(v) })
}
