//go:build linux

// Package install_test installs Pannier in each way that the manual gives, and runs the result on real Nomad.
package install_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const version = "v0.9.1"

// sh runs a script that may download modules.
func sh(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.Command("bash", append([]string{"-ec", "unset MAKEFLAGS MAKELEVEL\n" + script, "script"}, args...)...)
	cmd.Dir = dir
	var out []byte
	err := sandbox.OnHostNetwork(func() (err error) {
		out, err = cmd.CombinedOutput()
		return err
	})
	require.NoError(t, err, "%s\n%s", script, out)
	return strings.TrimSpace(string(out))
}

// clone commits the working tree under a tag, and clones that by its URL.
func clone(t *testing.T, dir string) string {
	sh(t, lab.RepoFile(t, "."), `mkdir "$1/origin"
		git -c safe.directory="$PWD" ls-files -z --cached --others --exclude-standard | tar --null --ignore-failed-read -cT - | tar -xC "$1/origin" --no-same-owner
		cd "$1/origin"; git init -q; git add -A; git -c user.name=test -c user.email=test@example.com commit -qm test; git tag $2
		git clone -q "file://$1/origin" ../clone`, dir, version)
	return filepath.Join(dir, "clone")
}

// serves runs a monolith job until a task has written to one of its volumes.
func serves(t *testing.T, c *lab.Cluster, id, file string, vars ...string) {
	t.Parallel()
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	c.Authorize(t, id)
	c.Submit(t, c.Parse(t, string(text), append(vars, "plugin_id="+id, "data_dir=/var/lib/"+id, "discovery=none")...))
	c.AwaitPlugin(t, id, 1, 1)
	plugin, _, err := c.Nomad.CSIPlugins().Info(id, nil)
	require.NoError(t, err)
	require.Equal(t, version, plugin.Version)
	c.MustCLI(t, lab.VolumeSpec(id, id, "single-node-writer"), "volume", "create", "-")
	require.Equal(t, "file\n", c.Run(t, lab.Task{Name: id + "-user", Volume: id, Script: "touch /data/file; ls /data"}).Output(t))
}

func TestEachWayToInstallGivesAProgramThatKnowsItsVersionAndServes(t *testing.T) {
	dir := sandbox.TempDir(t)
	repo := clone(t, dir)
	sh(t, repo, `make install PREFIX="$1/my prefix"
		GOFLAGS=-trimpath GOBIN=$1/gobin go install -tags grpcnotrace ./cmd/pannier
		make dist
		cd dist; sha256sum --check --quiet SHA256SUMS
		tar -xf pannier-$2-linux-$3.tar.gz -C "$1"; dpkg-deb -x pannier_${2#v}_$3.deb "$1/deb"
		unzip -tq pannier-$2-windows-amd64.zip pannier.exe`, dir, version, runtime.GOARCH)
	require.Len(t, strings.Fields(sh(t, repo, "cat dist/SHA256SUMS")), 10)
	require.Contains(t, sh(t, repo, "dpkg-deb --fsys-tarfile dist/*arm64.deb | tar -xO ./usr/bin/pannier >arm; go version -m arm"), "GOARCH=arm64")

	sh(t, repo, `grep -qaF "$1" arm; unzip -p dist/*.zip pannier.exe >windows; grep -qaF "$1" windows`, version)

	c := lab.New(t, lab.Options{Clients: 1, Docker: true})
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	out, err := c.Nodes[0].Run("sh", "-ec", `docker import "$1" debian:lab; cd "$2"; DOCKER_BUILDKIT=0 make --old-file=build image BASE=debian:lab
		docker run --rm --network none --entrypoint sh pannier:local -ec '
			for fs in ext4 xfs; do truncate -s 300M /$fs; mkfs.$fs -q /$fs; done; /pannier version'
		docker run --rm --network none -v "$2/dist:/dist" debian:lab sh -ec "dpkg -i /dist/*_$3.deb; echo deb: \$(pannier version)"`,
		"sh", cache+"/pannier/debian.tar", repo, runtime.GOARCH)
	require.NoError(t, err)
	require.Equal(t, 2, strings.Count(out, "pannier "+version), out)
	require.Contains(t, out, "deb: pannier "+version)
	require.NoError(t, os.RemoveAll(repo))

	const job = "/share/pannier/jobs/monolith.nomad.hcl"
	prefix, archive := dir+"/my prefix", fmt.Sprint(dir, "/pannier-", version, "-linux-", runtime.GOARCH)
	t.Run("make install", func(t *testing.T) { serves(t, c, "made", prefix+job) })
	t.Run("go install", func(t *testing.T) { serves(t, c, "built", prefix+job, "binary="+dir+"/gobin/pannier") })
	t.Run("archive", func(t *testing.T) { serves(t, c, "unpacked", archive+job, "binary="+archive+"/bin/pannier") })
	t.Run("image", func(t *testing.T) { serves(t, c, "contained", prefix+job, "driver=docker", "privileged=false") })
	t.Run("deb", func(t *testing.T) {
		require.Contains(t, sh(t, dir, `cat "deb/usr$1"`, job), `"/usr/bin/pannier"`)
		serves(t, c, "packaged", dir+"/deb/usr"+job, "binary="+dir+"/deb/usr/bin/pannier")
	})
	t.Run("completions", func(t *testing.T) {
		require.Contains(t, sh(t, prefix, `source share/bash-completion/completions/pannier; complete -p pannier`), "pannier")
		require.Contains(t, sh(t, prefix, `cat share/zsh/*/_pannier`), "#compdef pannier")
		require.Contains(t, sh(t, prefix, `cat share/fish/*/pannier.fish`), "complete -c pannier")
		require.Contains(t, sh(t, prefix, `bin/pannier __complete trash re`), "restore")
		require.Contains(t, sh(t, prefix, `bin/pannier __complete serve --backend ""`), "iscsi")
	})
}
