package conformance

import (
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/sandbox"
)

const standInVar = "PANNIER_STANDIN"

// standIns are the programs that the test binary can be, by the name that it is started under. Each gets the
// stand-in's folder and its arguments, and returns its exit code. The one for mount(2) is named "mount.<type>".
var standIns = map[string]func(dir string, args []string) int{}

func actAsStandIn() {
	name := filepath.Base(os.Args[0])
	if name == "mount" {
		name += "." + os.Args[1]
	}
	if program, ok := standIns[name]; ok {
		os.Exit(program(os.Getenv(standInVar), os.Args[1:]))
	}
}

// useStandIn gives the case's nodes a stand-in for mount(2) and for the tools. It returns the stand-in's folder.
func (r *rig) useStandIn(tools ...string) string {
	if r.standIn == "" {
		r.standIn = r.newDir(r.dir)
		r.env = append(r.env, standInVar+"="+r.standIn, "PATH="+r.standIn)
		self, err := os.Executable()
		require.NoError(r, err)
		for _, name := range append(tools, "mount") {
			require.NoError(r, os.Symlink(self, filepath.Join(r.standIn, name)))
		}
	}
	return r.standIn
}

func (r *rig) binary() string {
	if r.standIn != "" {
		return sandbox.StandInBinary(r)
	}
	return sandbox.Binary(r)
}
