package tree

import (
	"runtime"
	"sync"
)

// procs counts the copies that are running.
var procs struct {
	sync.Mutex
	copies, usual int
}

// widen gives Go's scheduler a processor for each worker until the last copy has called narrow. Workers spend their
// time in system calls, and with fewer the scheduler takes one's processor away for the next at almost every call.
func widen() (narrow func()) {
	procs.Lock()
	defer procs.Unlock()
	if procs.copies++; procs.copies == 1 {
		procs.usual = runtime.GOMAXPROCS(0)
		runtime.GOMAXPROCS(procs.usual + remoteWorkers)
	}
	return func() {
		procs.Lock()
		defer procs.Unlock()
		if procs.copies--; procs.copies == 0 {
			runtime.GOMAXPROCS(procs.usual)
		}
	}
}
