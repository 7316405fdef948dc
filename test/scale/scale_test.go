//go:build linux

package main

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func TestTheWorkThatNeedsNoNomadRunsAndLeavesNothing(t *testing.T) {
	dir := sandbox.TempDir(t)
	given := sandbox.TempDir(t)
	require.NoError(t, os.WriteFile(given+"/config", []byte("stores: {default: {shared: true, path: "+given+"}}"), 0o600))
	opts, err := parseOptions(strings.Fields("--rounds 1 --volumes 1 --mounted 1 --files 3 --depth 4 --gib 1" +
		" --store-flag=--config-path=" + given + "/config --work local,image,store,files,wide,deep,sparse,disk --dir " + dir + " --binary " + sandbox.Binary(t)))
	require.NoError(t, err)
	var out strings.Builder
	require.NoError(t, measure(t.Context(), opts, &out))
	for row, tables := range map[string]int{"list, in pages": 3, "status": 3, "clone": 9, "trash purge": 6} {
		require.Equal(t, tables, strings.Count(out.String(), "\n"+row+"  "), row)
	}
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestASheetShowsMedianMeanAndRatio(t *testing.T) {
	const ms = time.Millisecond
	small, large := newColumn("10"), newColumn("100")
	small.rows = []string{"call"}
	small.cells["call"] = &cell{walls: []time.Duration{90 * ms, ms, 2 * ms}, cpu: 9 * ms}
	large.cells["call"] = &cell{walls: []time.Duration{4 * ms, 6 * ms}, cpu: 2 * ms}
	var out strings.Builder
	(&run{out: &out}).print("Title", small, large)
	require.Equal(t, "Title milliseconds 10 processor 100 processor ratio call 2.00 3.00 5.00 1.00 2.5", strings.Join(strings.Fields(out.String()), " "))
}

func TestBadOptionsAreNamed(t *testing.T) {
	for args, want := range map[string]string{"--work all": "allocs, deep, disk", "--files 0": "at least 1", "--volumes 5": "--mounted", "local": "--help"} {
		_, err := parseOptions(strings.Fields(args))
		require.ErrorContains(t, err, want)
	}
}
