package main

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestProgressSuitsWhereItIsWritten(t *testing.T) {
	for name, c := range map[string]struct {
		columns int
		logged  bool
		takes   time.Duration
		want    string
	}{
		"quick work shows nothing":    {80, true, 900 * time.Millisecond, "|"},
		"a terminal is cleared again": {80, false, 1300 * time.Millisecond, "^7 files (1s)^7 files (1s)^|"},
		"a line never wraps":          {5, false, 1100 * time.Millisecond, "^7 fi^|"},
		"a pipe gets nothing":         {0, false, time.Hour, "|"},
		"a log gets whole lines":      {0, true, 25 * time.Second, "7 files (10s)\n7 files (20s)\n|"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			p := progress{to: &out, columns: c.columns, logged: c.logged}
			p.during(func() string { return "7 files" }, func() { time.Sleep(c.takes) })
			require.Equal(t, c.want, strings.ReplaceAll(out.String(), clearLine, "^")+"|", name)
		})
	}
}

func TestOutputNeverSharesALineWithProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		p := progress{to: &out, columns: 80}
		p.during(func() string { return "working" }, func() {
			time.Sleep(1100 * time.Millisecond)
			p.aside(func() { fmt.Fprintln(&out, "result") })
		})
		require.Equal(t, clearLine+"working (1s)"+clearLine+"result\n", out.String())
	})
}
