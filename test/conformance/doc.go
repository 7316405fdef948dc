// Package conformance tests Pannier's promises from outside: the real binary, through its socket, with real mounts.
//
// A case is a method of a group, such as everyStore, and gets a rig with a new, empty store. A back end joins by
// saying how to make such a store and naming the groups that apply to it; see local_test.go. The back ends that
// need the test guest are behind the build tag "guest", and scripts/guest-conformance runs them.
package conformance
