package kubevirt

import (
	"os"
	"os/exec"
	"regexp"
	"strconv"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/stretchr/testify/require"
)

// sanityVar makes this test binary run csi-sanity on a socket, since Ginkgo runs only once in a process.
const sanityVar = "PANNIER_SANITY_SOCKET"

func (cases) AllOfCSISanityPasses(r *rig) {
	r.useLoops()
	p := r.start(launch{vm: "a", config: "stores: {default: {maxVolumes: 3, onDelete: purge}}"})
	self, err := os.Executable()
	require.NoError(r, err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), sanityVar+"="+p.socket())
	out, err := cmd.CombinedOutput()
	require.NoError(r, err, "%s", out)
	summary := regexp.MustCompile(`SUCCESS! -- (\d+) Passed.*`).FindSubmatch(out)
	require.NotNil(r, summary, "%s", out)
	r.Logf("%s", summary[0])
	passed, err := strconv.Atoi(string(summary[1]))
	require.NoError(r, err)
	require.GreaterOrEqual(r, passed, 77)
	r.awaitCount(claims, 0)
	r.awaitCount(snapshots, 0)
}

type exitCode int

func (c *exitCode) Fail() { *c = 1 }

func runSanity(socket string) int {
	config := sanity.NewTestConfig()
	config.Address, config.TargetPath, config.StagingPath = "unix://"+socket, socket+".target", socket+".staging"
	config.TestVolumeSize, config.TestVolumeExpandSize, config.IdempotentCount, config.TestNodeVolumeAttachLimit = usualSize, 2*usualSize, 2, true
	defer sanity.GinkgoTest(&config).Finalize()
	gomega.RegisterFailHandler(ginkgo.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	suite.RandomSeed, reporter.NoColor = 1, true
	var code exitCode
	ginkgo.RunSpecs(&code, "csi-sanity", suite, reporter)
	return int(code)
}
