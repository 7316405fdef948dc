package status

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/volume"
	"github.com/pannier-csi/pannier/plugin/web"
)

func TestTablesShowCopiesDisagreementsAndNoControlCharacters(t *testing.T) {
	now := time.Now()
	cluster := &Cluster{Time: now, Nomad: true}
	for _, host := range []string{"a", "b", "c", "d", "e"} {
		i := &Instance{Report: web.Report{Identity: web.Identity{PluginID: "nfs", Mode: "node"}, State: volume.Passing, Detailed: true}}
		i.Process.Host, i.Stores = host, []volume.Health{{Store: "nas", StoreID: "1", State: volume.Passing, Bytes: 4 << 30, Free: 1 << 30}}
		cluster.Instances = append(cluster.Instances, i)
	}
	cluster.Instances[4].Stores[0] = volume.Health{Store: "nas", State: volume.Critical, Reason: "unreachable"}
	cluster.Instances[0].Copies = []volume.Copy{{Kind: "snapshot", Name: "nightly", Source: "id", Started: now.Add(-90 * time.Second), Files: 1200, Bytes: 1 << 30}}
	v := &Volume{NomadID: "db\x1b[2J\t\n", Claims: []Claim{{AllocID: "0123456789", Status: Gone, Write: true}}}
	v.ID, v.Usage = "id", &web.Usage{Bytes: 3 << 30, Measured: now.Add(-time.Minute)}
	cluster.Volumes = []*Volume{v}

	var out strings.Builder
	require.NoError(t, cluster.Print(&out))
	for _, want := range []string{
		`nas +nfs +a and 3 more +4.0 GiB +1.0 GiB \(25%\) +passing\n`,
		`nas +nfs +e +- +- +critical\n`,
		`- store nas on e: unreachable\n`,
		`db\?\[2J\?\? .* 01234567 \(write, gone\)\n`,
		`measured up to 1m1s ago`,
		`snapshot +nightly +db\S+ +a +1m30s +1,200 +1.0 GiB of about 3.0 GiB\n`,
	} {
		require.Regexp(t, want, out.String())
	}
}
