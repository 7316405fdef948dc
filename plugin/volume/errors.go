package volume

import (
	"context"
	"errors"
	"fmt"
	"syscall"
)

// Kind says what went wrong, in terms that a caller can act on. errors.Is matches an error against its kind.
type Kind string //nolint:errname // a kind is a class of errors, and reads as one: volume.NotFound

// The kinds of error.
//
//nolint:errname // as for Kind
const (
	Internal    Kind = "internal"
	Invalid     Kind = "invalid"      // the request is wrong, and repeating it will not help
	NotFound    Kind = "not found"    // the store is there and the volume is not
	Exists      Kind = "exists"       // the name or path is taken by something else
	Refused     Kind = "refused"      // the request is sound, but would break a promise or needs something set up first
	Denied      Kind = "denied"       // the server rejects our credentials or our address
	Unsupported Kind = "unsupported"  // this host lacks a module or a daemon
	Unreachable Kind = "unreachable"  // the server does not answer
	TimedOut    Kind = "timed out"    // the work goes on after the call
	Full        Kind = "full"         // there is no room, or none where it was asked for
	OutOfRange  Kind = "out of range" // no size satisfies the request
	BadToken    Kind = "bad token"    // a listing cannot go on from the given token
)

func (k Kind) Error() string { return string(k) }

type kindError struct {
	error
	kind Kind
}

func (e kindError) Unwrap() []error { return []error{e.kind, e.error} }

// Errorf returns an error of kind k. Its text should name the thing, the cause and the mend, in one line.
func (k Kind) Errorf(format string, args ...any) error {
	return kindError{fmt.Errorf(format, args...), k}
}

// OtherNamespace refuses a volume to the second Nomad namespace that mounts it.
func OtherNamespace(what, owner, namespace string) error {
	return Refused.Errorf(`%s belongs to the Nomad namespace %q, not %q; deregister it here and create it under another name, `+
		`or share it on purpose with anyNamespace = "true" in its context`, what, owner, namespace)
}

// KindOf returns the kind that err was given, or else the one that its cause implies.
func KindOf(err error) Kind {
	if kind, ok := errors.AsType[Kind](err); ok {
		return kind
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return TimedOut
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.ENOSPC, syscall.EDQUOT:
		return Full
	case syscall.EACCES, syscall.EPERM, syscall.EROFS:
		return Refused
	case syscall.ESTALE, syscall.EHOSTDOWN, syscall.EHOSTUNREACH, syscall.ENETUNREACH, syscall.ENOTCONN,
		syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.ECONNABORTED, syscall.ETIMEDOUT, syscall.EAGAIN, syscall.EIO,
		syscall.EINTR, syscall.ECOMM, syscall.EREMOTEIO, syscall.ESHUTDOWN:
		return Unreachable
	default:
		return Internal
	}
}
