//go:build linux

package lab

import "strings"

func (h *Host) CgroupProcs() []string { return strings.Fields(h.cgroups) }
