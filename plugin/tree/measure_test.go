package tree

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestMeasureCountsSpaceOnceAndOnlyInsideTheTree(t *testing.T) {
	onEachKernel(t, func(t *testing.T) {
		dir, outside := pair(t, mounted(t, "tmpfs"))
		write(t, outside, "big", strings.Repeat("x", 1<<20))
		require.NoError(t, os.Symlink(outside, dir+"/link"))
		require.NoError(t, unix.Mount(outside, mkdir(t, dir, "mounted"), "", unix.MS_BIND, ""))
		require.NoError(t, os.Truncate(write(t, dir, "hole", ""), 1<<30))
		file := write(t, mkdir(t, dir, "sub"), "file", strings.Repeat("x", 64<<10))
		require.NoError(t, os.Link(file, dir+"/second"))
		require.NoError(t, os.Link(file, dir+"/third"))
		usage, err := Measure(t.Context(), open(t, dir), nil)
		require.NoError(t, err)
		require.Equal(t, Usage{Bytes: 64 << 10, Files: 6}, usage)
	})
}

func TestMeasureEndsWithThePacersError(t *testing.T) {
	dir := mounted(t, "tmpfs")
	write(t, dir, "file", "x")
	enough := errors.New("enough")
	_, err := Measure(t.Context(), open(t, dir), func(context.Context) error { return enough })
	require.ErrorIs(t, err, enough)
}
