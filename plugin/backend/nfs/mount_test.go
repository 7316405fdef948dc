package nfs

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOnlyAServersAnswerLeadsToAnOlderVersion(t *testing.T) {
	const unspoken, closed = unix.EPROTONOSUPPORT, unix.ECONNREFUSED
	for name, c := range map[string]struct {
		answers   []error // the server takes what is tried after these
		elsewhere bool
		tried     string
		want      error
	}{
		"newest":                  {tried: "4.2"},
		"older":                   {answers: []error{unspoken, unspoken}, tried: "4.2 4.1 4.0"},
		"starting":                {answers: []error{closed}, tried: "4.2", want: closed},
		"silent":                  {answers: []error{unix.ETIMEDOUT}, elsewhere: true, tried: "4.2", want: unix.ETIMEDOUT},
		"stopping halfway":        {answers: []error{unspoken, unix.ECONNRESET}, tried: "4.2 4.1", want: unix.ECONNRESET},
		"3 on another port":       {answers: []error{closed}, elsewhere: true, tried: "4.2 3"},
		"3 alone, with no statd":  {answers: []error{unspoken, unspoken, unspoken, errNoStatd}, tried: "4.2 4.1 4.0 3", want: errNoStatd},
		"wrong path and no statd": {answers: []error{unix.ENOENT, unix.ENOENT, unix.ENOENT, errNoStatd}, tried: "4.2 4.1 4.0 3", want: unix.ENOENT},
		"wrong path and no 3":     {answers: []error{unix.ENOENT, unix.ENOENT, unix.ENOENT, closed}, tried: "4.2 4.1 4.0 3", want: unix.ENOENT},
	} {
		var tried []string
		err := negotiate(export{}.versions(), func(version string) error {
			if tried = append(tried, version); len(tried) > len(c.answers) {
				return nil
			}
			return c.answers[len(tried)-1]
		}, func() bool { return c.elsewhere })
		require.ErrorIs(t, err, c.want, name)
		require.Equal(t, c.tried, strings.Join(tried, " "), name)
	}
}
