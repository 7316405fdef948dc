// Package proof tries to break the released binary: it kills it at each system call that changes something, makes
// those calls fail, races several of its processes against a model, and feeds it input at and past its limits.
// The binary has no hook for any of that. The tests need root on Linux for amd64.
package proof
