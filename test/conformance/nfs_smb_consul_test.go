//go:build guest

package conformance

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
)

// underConsul is for file servers that can be stalled. Its cases run alone, so Consul has its usual ports.
type underConsul struct{ group }

// startConsul returns a function that waits until each named check's state and output match its pattern.
func (r *rig) startConsul() (await func(want settings)) {
	const address = "127.0.0.1:8500"
	log, err := os.Create(filepath.Join(r.dir, "consul.log"))
	require.NoError(r, err)
	defer log.Close()
	agent := exec.Command("consul", "agent", "-dev", "-bind=127.0.0.1", "-log-level=warn",
		"-hcl", "disable_update_check = true", "-hcl", `check_update_interval = "0s"`, "-hcl", "connect { enabled = false }")
	agent.Stdout, agent.Stderr = log, log
	require.NoError(r, agent.Start())
	r.Cleanup(func() {
		_ = agent.Process.Kill()
		_ = agent.Wait()
	})
	r.env = append(r.env, "CONSUL_HTTP_ADDR="+address)
	client, err := api.NewClient(&api.Config{Address: address})
	require.NoError(r, err)
	r.eventually(func() error {
		_, _, err := client.Catalog().Nodes(nil)
		return err
	})
	return func(want settings) {
		r.Helper()
		r.eventually(func() error {
			checks, _, err := client.Health().Checks("pannier", nil)
			got := settings{}
			for _, check := range checks {
				got[check.Name] = check.Status + " " + check.Output
			}
			for name, pattern := range want {
				if err == nil && !regexp.MustCompile(pattern).MatchString(got[name]) {
					err = fmt.Errorf("the check %q is not %s: %q", name, pattern, got)
				}
			}
			return err
		})
	}
}

func (underConsul) ConsulShowsAServerThatDiesUnderAMountAndItsReturn(r *rig) {
	stalling, healthy, stall := r.stallable(r)
	r.store, r.named["other"] = stalling, &healthy
	r.top["takeoverAfter"], r.top["callTimeout"] = "12s", "40s"
	await := r.startConsul()
	n := r.start("--consul", "--http-addr=127.0.0.1:0", "--plugin-id=files")
	m := n.mount(n.fill(volume{name: "db"}, "rows"))
	well := settings{"alive": "^passing", "store default": "^passing .* free of ", "store other": "^passing"}
	await(well)

	resume := stall()
	await(well.with("store default", `^critical store "default".* unreachable`))
	resume()
	await(well)
	require.Equal(r, "rows", m.read("rows"))
}
