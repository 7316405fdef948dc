package conformance

import (
	"io/fs"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryErrorThatTroubleshootingQuotesIsInTheSource(t *testing.T) {
	var source strings.Builder
	for _, dir := range []string{"../../plugin", "../../cmd"} {
		for _, file := range find(dir, func(entry fs.DirEntry) bool { return !entry.IsDir() && !strings.HasSuffix(entry.Name(), "_test.go") }) {
			source.WriteString(readIfThere(file))
		}
	}
	rows := regexp.MustCompile("(?m)^\\| `(.*?)` \\|").FindAllStringSubmatch(readIfThere("../../docs/troubleshooting.md"), -1)
	require.NotEmpty(t, rows)
	for _, row := range rows {
		for quote := range strings.SplitSeq(row[1], "`, `") {
			require.Positive(t, strings.Count(source.String(), quote), "no error has %q", quote)
		}
	}
}
