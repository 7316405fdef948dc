package proof

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// verdict is what becomes of a system call. The zero value lets it be.
type verdict struct {
	// kill ends the whole process group before the call is made.
	kill bool
	// errno is what the call returns: after it has worked if worked is set, and otherwise in its place.
	errno  unix.Errno
	worked bool
}

// tracer supervises the process group that pid leads, with ptrace.
type tracer struct {
	pid   int
	judge func(step) verdict
	// owed holds the errors for the calls that are under way, by thread.
	owed map[int]unix.Errno
	// closing holds the registers to return with, by thread, while it closes a file whose open is said to have failed.
	closing  map[int]*closing
	stopping atomic.Bool
}

type closing struct {
	fd    uint64
	begun bool
	after unix.PtraceRegs
}

// trace asks judge about each changing system call of the process, and of the programs that it starts, until stop.
// Nobody else may wait for the process meanwhile.
func trace(pid int, judge func(step) verdict) (stop func() error, err error) {
	t := &tracer{pid: pid, judge: judge, owed: map[int]unix.Errno{}, closing: map[int]*closing{}}
	attached, ended := make(chan error), make(chan error, 1)
	var self int
	go func() {
		// Never unlocked: the kernel lets go of all threads at once when their tracer's thread ends.
		runtime.LockOSThread()
		self = unix.Gettid()
		err := t.attach()
		if attached <- err; err == nil {
			ended <- t.follow()
		}
	}()
	return func() error {
		t.stopping.Store(true)
		_ = unix.Kill(pid, unix.SIGURG) // Go ignores it, but it wakes the tracer; the process may be dead
		err := <-ended
		for unix.Tgkill(os.Getpid(), self, 0) == nil {
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 100_000}, nil)
		}
		return err
	}, <-attached
}

func (t *tracer) attach() error {
	const options = unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK
	// A thread that is not traced yet may start another.
	for seized, more := map[int]bool{}, true; more; {
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", t.pid))
		if err != nil {
			return err
		}
		more = false
		for _, thread := range threads {
			tid, _ := strconv.Atoi(thread.Name())
			if seized[tid] {
				continue
			}
			seized[tid], more = true, true
			_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(tid), 0, options, 0, 0)
			// A new thread of one that is traced refuses to be seized again, but takes the interrupt.
			if err := unix.PtraceInterrupt(tid); err != nil && tid == t.pid {
				return fmt.Errorf("cannot trace the plugin: %w", errors.Join(errno, err))
			}
		}
	}
	return nil
}

func (t *tracer) follow() error {
	for !t.stopping.Load() || len(t.closing) > 0 {
		stops, ended, err := t.collect()
		if ended || err != nil {
			return err
		}
		for _, s := range stops {
			t.resume(s.tid, s.status)
		}
	}
	return nil
}

type halt struct {
	tid    int
	status unix.WaitStatus
}

// collect waits for a thread to stop, and returns all that have. The kernel names them in a fixed order, so served one
// by one, a thread that spins would keep the thread that it waits for from ever going on.
func (t *tracer) collect() (stops []halt, ended bool, err error) {
	// Only looks, so that the process's exit status is left for whoever started it.
	for flags := unix.WEXITED | unix.WSTOPPED | unix.WALL | unix.WNOWAIT; ; flags |= unix.WNOHANG {
		var info unix.Siginfo
		if err := unix.Waitid(unix.P_PGID, t.pid, &info, flags, nil); errors.Is(err, unix.EINTR) {
			return stops, false, nil
		} else if err != nil {
			return nil, false, err
		}
		tid, trapped := reported(&info)
		if tid == 0 || tid == t.pid && !trapped {
			return stops, tid != 0, nil
		}
		var status unix.WaitStatus
		if _, err := unix.Wait4(tid, &status, unix.WALL|unix.WNOHANG, nil); err != nil {
			return nil, false, err
		}
		if status.Stopped() {
			stops = append(stops, halt{tid, status})
		} else {
			delete(t.closing, tid)
		}
	}
}

// resume lets a stopped thread go on. Each request fails if the thread has been killed since, which is as good.
func (t *tracer) resume(tid int, status unix.WaitStatus) {
	var signal unix.Signal
	switch {
	case status.StopSignal() == unix.SIGTRAP|0x80:
		t.atSystemCall(tid)
	case status>>16 == 0: // no event of ptrace's own, but a signal on its way
		signal = status.StopSignal()
	}
	_ = unix.PtraceSyscall(tid, int(signal))
}

func (t *tracer) atSystemCall(tid int) {
	var regs unix.PtraceRegs
	if unix.PtraceGetRegs(tid, &regs) != nil {
		return
	}
	answer := func(errno unix.Errno) {
		regs.Rax = -uint64(errno)
		_ = unix.PtraceSetRegs(tid, &regs)
	}
	message, _ := unix.PtraceGetEventMsg(tid)
	entering := message == unix.PTRACE_EVENTMSG_SYSCALL_ENTRY
	if c := t.closing[tid]; c != nil { // a signal's handler may make calls before it
		if entering {
			c.begun = regs.Orig_rax == unix.SYS_CLOSE && regs.Rdi == c.fd
		} else if c.begun {
			_ = unix.PtraceSetRegs(tid, &c.after)
			delete(t.closing, tid)
		}
		return
	}
	if !entering {
		errno, result := t.owed[tid], regs.Rax
		if delete(t.owed, tid); errno == 0 || int64(result) < 0 {
			return
		}
		answer(errno)
		// An open that fails leaves no descriptor. One that stayed would make NFS keep the file after it is removed.
		if regs.Orig_rax == unix.SYS_OPENAT || regs.Orig_rax == unix.SYS_OPENAT2 {
			const instruction = 2 // the length of SYSCALL, which is run again
			t.closing[tid] = &closing{fd: result, after: regs}
			regs.Rax, regs.Rdi, regs.Rip = unix.SYS_CLOSE, result, regs.Rip-instruction
			_ = unix.PtraceSetRegs(tid, &regs)
		}
		return
	}
	s, changes := decode(tid, regs.Orig_rax, [6]uint64{regs.Rdi, regs.Rsi, regs.Rdx, regs.R10, regs.R8, regs.R9})
	if !changes {
		return
	}
	switch v := t.judge(s); {
	case v.kill:
		_ = unix.Kill(-t.pid, unix.SIGKILL)
	case v.worked:
		t.owed[tid] = v.errno
	case v.errno != 0:
		regs.Orig_rax = ^uint64(0) // no such call, so the kernel makes none
		answer(v.errno)
	}
}

// reported returns the thread that waitid speaks of, and whether it has stopped rather than ended.
func reported(info *unix.Siginfo) (tid int, trapped bool) {
	const cldTrapped, pidOffset = 4, 16 // x/sys has a name for neither
	return int(*(*int32)(unsafe.Add(unsafe.Pointer(info), pidOffset))), info.Code == cldTrapped
}
