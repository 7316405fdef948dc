package conformance

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The source is read as text, since the guest's cases are not compiled in on the host.
func TestEveryCaseThatTheGuaranteesNameExists(t *testing.T) {
	files, err := filepath.Glob("*_test.go")
	require.NoError(t, err)
	var source strings.Builder
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		source.Write(data)
	}
	page, err := os.ReadFile("../../docs/guarantees.md")
	require.NoError(t, err)
	named := regexp.MustCompile("(?m)^- `([A-Z]\\w+)`").FindAllStringSubmatch(string(page), -1)
	require.NotEmpty(t, named)
	for _, name := range named {
		require.Positive(t, strings.Count(source.String(), " "+name[1]+"("), "no case is called %s", name[1])
	}
}
