// Package operate tests what an operator sees of the real binary: its checks in Consul, `status` and `doctor`.
package operate
