package main

import (
	"syscall"
	"time"
)

// relaxTimers lets the kernel end this process's sleeps a little late. While any goroutine is in a system call, Go's
// monitor thread wakes every 20 microseconds, which came to a third of the plugin's processor time on a file server.
// It must be called before a thread can be stuck on a dead server, since it waits for them all.
func relaxTimers() {
	const slack = 2 * time.Millisecond
	_, _, _ = syscall.AllThreadsSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(slack), 0) // only speed depends on it
}
