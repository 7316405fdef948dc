//go:build linux

package lab

import (
	"fmt"
	"io"
	"net/http"
	"strings"
)

func (c *Cluster) startVault() error {
	if err := c.Server.start("vault", "vault", "server", "-dev", "-dev-no-store-token",
		"-dev-listen-address", c.addr(vaultHTTP), "-dev-root-token-id", c.VaultToken); err != nil {
		return err
	}
	return wait("Vault", func() error { return c.VaultWrite("secret/config", `{"max_versions": 10}`) })
}

// trustNomadInVault lets every task with a vault block read the key-value stores at secret/ (version 2) and kv/ (version 1).
func (c *Cluster) trustNomadInVault() error {
	for _, write := range [][2]string{
		{"sys/mounts/kv", `{"type": "kv"}`},
		{"sys/auth/jwt-nomad", `{"type": "jwt"}`},
		{"auth/jwt-nomad/config", fmt.Sprintf(`{"jwks_url": "%s/.well-known/jwks.json", "default_role": "tasks"}`, c.NomadAddr)},
		{"sys/policies/acl/tasks", `{"policy": "path \"secret/data/*\" { capabilities = [\"read\"] }\npath \"kv/*\" { capabilities = [\"read\"] }"}`},
		{"auth/jwt-nomad/role/tasks", `{"role_type": "jwt", "bound_audiences": ["vault.io"], "user_claim": "nomad_job_id",
			"token_policies": ["tasks"], "token_period": "30m"}`},
	} {
		if err := wait("Vault to take "+write[0], func() error { return c.VaultWrite(write[0], write[1]) }); err != nil {
			return err
		}
	}
	return nil
}

// VaultWrite posts a JSON body to a path of Vault's API, such as "secret/data/pannier".
func (c *Cluster) VaultWrite(path, body string) error {
	request, err := http.NewRequest(http.MethodPost, c.VaultAddr+"/v1/"+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("X-Vault-Token", c.VaultToken)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("vault: %s: %s: %s", path, response.Status, answer)
	}
	return err
}
