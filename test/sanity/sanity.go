// Package sanity runs csi-sanity in a process of its own, since Ginkgo runs only once in each.
package sanity

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"
	"github.com/stretchr/testify/require"
)

const ordersVar = "PANNIER_SANITY"

// unadvertised matches csi-sanity's reasons for passing over what a back end does not offer.
var unadvertised = regexp.MustCompile(`^(Controller ?(Publish|Unpublish|Publish, Unpublish)Volume|ControllerGetNodeInfo|` +
	`Controller(Get|List)VolumeHealth|NodeGet(Volume|Storage)Health|NodeGetInfo.controller_get_node_info field|` +
	`ControllerModifyVolume|Modify [Vv]olume|NodeExpandVolume|GetSnapshot|GroupControllerService|` +
	`SNAPSHOT_ACCESSIBILITY_CONSTRAINTS|ControllerPublishVolume.readonly field) not supported$|^testnodevolumeattachlimit not enabled$`)

// Run starts the test's binary again, whose TestMain must call Serve. It returns how many specs passed.
// attachLimit says that the node has a limit of volumes, which is to be tried.
func Run(t testing.TB, socket string, size int64, attachLimit bool) (passed int) {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%q %d %t", ordersVar, socket, size, attachLimit))
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	summary := regexp.MustCompile(`SUCCESS! -- (\d+) Passed.*`).FindSubmatch(out)
	require.NotNil(t, summary, "%s", out)
	t.Logf("%s", summary[0])
	passed, err = strconv.Atoi(string(summary[1]))
	require.NoError(t, err)
	return passed
}

// Serve runs the suite and exits, if Run has started this process.
func Serve() {
	config := sanity.NewTestConfig()
	var socket string
	if _, err := fmt.Sscanf(os.Getenv(ordersVar), "%q %d %t", &socket, &config.TestVolumeSize, &config.TestNodeVolumeAttachLimit); err != nil {
		return
	}
	config.Address, config.TargetPath, config.StagingPath = "unix://"+socket, socket+".target", socket+".staging"
	config.TestVolumeExpandSize, config.IdempotentCount = 2*config.TestVolumeSize, 2
	suiteContext := sanity.GinkgoTest(&config)
	ginkgo.ReportAfterSuite("only what is not advertised is passed over", func(report ginkgo.Report) {
		for _, spec := range report.SpecReports.WithState(types.SpecStateSkipped) {
			gomega.Expect(spec.Failure.Message).To(gomega.MatchRegexp(unadvertised.String()), spec.FullText())
		}
	})
	gomega.RegisterFailHandler(ginkgo.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	suite.RandomSeed, reporter.NoColor = 1, true
	var code exitCode
	ginkgo.RunSpecs(&code, "csi-sanity", suite, reporter)
	suiteContext.Finalize()
	os.Exit(int(code))
}

type exitCode int

func (c *exitCode) Fail() { *c = 1 }
