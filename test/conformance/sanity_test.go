package conformance

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"
	"github.com/stretchr/testify/require"
)

// sanityVar makes this test binary run csi-sanity on a socket, since Ginkgo runs only once in a process.
const sanityVar, sanitySizeVar = "PANNIER_SANITY_SOCKET", "PANNIER_SANITY_SIZE"

// unadvertised matches csi-sanity's reasons for passing over what a back end does not offer.
var unadvertised = regexp.MustCompile(`^(Controller ?(Publish|Unpublish|Publish, Unpublish)Volume|ControllerGetNodeInfo|` +
	`Controller(Get|List)VolumeHealth|NodeGet(Volume|Storage)Health|NodeGetInfo.controller_get_node_info field|` +
	`ControllerModifyVolume|Modify [Vv]olume|NodeExpandVolume|GetSnapshot|GroupControllerService|` +
	`SNAPSHOT_ACCESSIBILITY_CONSTRAINTS|ControllerPublishVolume.readonly field) not supported$|^testnodevolumeattachlimit not enabled$`)

func (everyStore) CSISanityPasses(r *rig) {
	size := r.size(16)
	if r.disks && !r.emulated { // growing ext4 takes a capability that not every test host has
		r.keys, size = r.keys.with("fsType", "xfs"), 320*mebibyte
	}
	n := r.start()
	self, err := os.Executable()
	require.NoError(r, err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), sanityVar+"="+n.path("csi.sock"), fmt.Sprint(sanitySizeVar, "=", size))
	out, err := cmd.CombinedOutput()
	require.NoError(r, err, "%s", out)

	summary := regexp.MustCompile(`SUCCESS! -- (\d+) Passed.*`).FindSubmatch(out)
	require.NotNil(r, summary, "%s", out)
	r.Logf("%s", summary[0])
	passed, err := strconv.Atoi(string(summary[1]))
	require.NoError(r, err)
	require.GreaterOrEqual(r, passed, 60)
	n.checkStoreIsEmpty()
}

type verdict struct{ code int }

func (v *verdict) Fail() { v.code = 1 }

func runSanity(socket string) int {
	config := sanity.NewTestConfig()
	config.Address = "unix://" + socket
	config.TargetPath, config.StagingPath = filepath.Join(filepath.Dir(socket), "target"), filepath.Join(filepath.Dir(socket), "staging")
	config.TestVolumeSize, _ = strconv.ParseInt(os.Getenv(sanitySizeVar), 10, 64)
	config.TestVolumeExpandSize, config.IdempotentCount = 2*config.TestVolumeSize, 2
	defer sanity.GinkgoTest(&config).Finalize()

	ginkgo.ReportAfterSuite("only what is not advertised is passed over", func(report ginkgo.Report) {
		for _, spec := range report.SpecReports.WithState(types.SpecStateSkipped) {
			gomega.Expect(spec.Failure.Message).To(gomega.MatchRegexp(unadvertised.String()), spec.FullText())
		}
	})
	gomega.RegisterFailHandler(ginkgo.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	suite.RandomSeed, reporter.NoColor = 1, true
	var v verdict
	ginkgo.RunSpecs(&v, "csi-sanity", suite, reporter)
	return v.code
}
