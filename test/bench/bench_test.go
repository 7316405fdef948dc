//go:build linux

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func TestEveryPieceOfWorkRunsOnPannierAndLeavesNothing(t *testing.T) {
	dir := sandbox.TempDir(t)
	opts, err := parseOptions(strings.Fields("--rounds 1 --load 4x2 --files 20 --big 2 --standing 101 --cp --tree standard,linked" +
		" --dir " + dir + " --binary " + sandbox.Binary(t)))
	require.NoError(t, err)
	var out strings.Builder
	require.NoError(t, run(t.Context(), opts, &out))
	for _, name := range []string{"lifecycle, each volume", "NodePublishVolume", "peak memory", "snapshot", "restore", "clone", "growth, 16 at a time", "20 files"} {
		require.Regexp(t, `(?m)^`+name+` \(\w+\) +\d`, out.String())
	}
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestAWrongCopyIsNoticed(t *testing.T) {
	tree := standardTree(3, 1<<20)
	for name, spoil := range map[string]func(big string) error{
		"missing": os.Remove,
		"short":   func(big string) error { return os.Truncate(big, 1<<20-1) },
		"long":    func(big string) error { return os.Truncate(big, 1<<20+1) },
		"zeros":   func(big string) error { return os.WriteFile(big, make([]byte, 1<<20), 0o600) },
		"extra":   func(big string) error { return os.Link(big, big+"2") },
	} {
		dir := t.TempDir()
		require.NoError(t, writeTree(dir, tree))
		require.NoError(t, verifyTree(dir, tree))
		require.NoError(t, spoil(filepath.Join(dir, "big")))
		require.Error(t, verifyTree(dir, tree), name)
	}
}

func TestATableShowsMedianP99AndRatio(t *testing.T) {
	b := bench{options: options{rounds: 2, plugins: []*plugin{{name: "ours"}, {name: "peer"}}}}
	table := b.newTable("Title")
	for i := 200; i > 0; i-- {
		table.add(row{"call", "ms"}, "ours", float64(i)/100)
	}
	table.add(row{"call", "ms"}, "peer", 201)
	table.add(row{"attach", "ms"}, "peer", 12)
	var out strings.Builder
	table.print(&out)
	require.Equal(t, "Title; 2 rounds ours p99 peer p99 ratio call (ms) 1.00 1.98 201 201 200 attach (ms) - - 12.0 12.0 -",
		strings.Join(strings.Fields(out.String()), " "))
}

func TestEachRoundStartsWithAnotherPlugin(t *testing.T) {
	var order string
	require.NoError(t, interleave(3, []string{"a", "b", "c"}, func(name string) error {
		order += name
		return nil
	}))
	require.Equal(t, "abcbcacab", order)
}

func TestBadOptionsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"--work all":                    "copy, delete, flat, lifecycle",
		"--load 10x0":                   "100x16",
		"--load 10x2y":                  "100x16",
		"--rounds 0":                    "--rounds",
		"--plugin /csi.sock":            "NAME=SOCKET",
		"--plugin a=/s --plugin a=/t":   "a name of its own",
		"--plugin a=/s --secret b:k=v1": "--secret must start",
	} {
		_, err := parseOptions(strings.Fields(args))
		require.ErrorContains(t, err, want)
	}
}
