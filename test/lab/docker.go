//go:build linux

package lab

import (
	"fmt"
	"os"
)

// The tags are not "latest", which Nomad would always try to pull.
const (
	BusyboxImage = "busybox:lab"
	PannierImage = "pannier:local"
)

func (n *Node) startDocker() error {
	// Left to itself, dockerd writes to /etc/docker and its containerd to /opt.
	containerd, err := n.writeConfig("containerd.toml", `version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]`)
	if err != nil {
		return err
	}
	dockerd, err := n.writeConfig("daemon.json", `{"containerd": "/run/containerd/containerd.sock", "bridge": "none",
"iptables": false, "ip-forward": false, "ip-masq": false, "exec-opts": ["native.cgroupdriver=cgroupfs"]}`)
	if err != nil {
		return err
	}
	if _, err := n.Run("sh", "-c", "[ ! -d /etc/docker ] || mount -t tmpfs docker /etc/docker"); err != nil {
		return err
	}
	if err := n.start("containerd", "containerd", "--config", containerd); err != nil {
		return err
	}
	if err := n.waitForSocket("/run/containerd/containerd.sock"); err != nil {
		return err
	}
	if err := n.start("dockerd", "dockerd", "--config-file", dockerd); err != nil {
		return err
	}
	if err := n.waitForSocket("/run/docker.sock"); err != nil {
		return err
	}
	_, err = n.Run("sh", "-c", `tar -C "$0" -c . | docker import - "$1"`, busyboxRoot, BusyboxImage)
	return err
}

func (n *Node) waitForSocket(path string) error {
	return wait(path+" on "+n.Name, func() error {
		_, err := os.Stat(fmt.Sprintf("/proc/%d/root%s", n.pid, path))
		return err
	})
}

// BuildImage builds PannierImage on the node from the bare stage of the repository's Dockerfile and the binary.
func (n *Node) BuildImage(t T, binary string) {
	t.Helper()
	const script = `mkdir -p /var/lib/image/bin; cd /var/lib/image; cp "$0" .; cp "$1" bin/pannier
DOCKER_BUILDKIT=0 docker build --quiet --target bare --tag "$2" .`
	_, err := n.Run("sh", "-ec", script, RepoFile(t, "Dockerfile"), binary, PannierImage)
	check(t, err)
}
