//go:build linux

package lab_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// footprint is what a running cluster has outside its namespaces.
type footprint struct {
	Dir, Process string
	Cgroups      []string
}

const victimVar = "PANNIER_LAB_VICTIM"

func TestNothingOutlivesAKilledProcess(t *testing.T) {
	if os.Getenv(victimVar) != "" {
		runUntilKilled(t)
		return
	}
	victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env, victim.Stderr = append(os.Environ(), victimVar+"=1"), os.Stderr
	_, err := victim.StdinPipe()
	require.NoError(t, err)
	stdout, err := victim.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, victim.Start())
	line, err := bufio.NewReader(stdout).ReadBytes('\n')
	require.NoError(t, err)
	var running footprint
	require.NoError(t, json.Unmarshal(line, &running), "%s", line)
	require.NotEmpty(t, running.Cgroups)
	paths := append(running.Cgroups, running.Dir, running.Process) //nolint:gocritic // Cgroups is not used again
	for _, path := range paths {
		require.DirExists(t, path)
	}

	require.NoError(t, victim.Process.Kill())
	require.Error(t, victim.Wait())
	for _, path := range paths {
		lab.Wait(t, path+" to go", func() error {
			if _, err := os.Stat(path); !os.IsNotExist(err) {
				return os.ErrExist
			}
			return nil
		})
	}
}

func runUntilKilled(t *testing.T) {
	c := lab.New(t, lab.Options{Clients: 1})
	c.Run(t, lab.Task{Name: "sleeper", Script: "sleep 1000"}).Await(t, "running", 1)
	node := c.Nodes[0]
	running := footprint{Dir: c.Dir, Process: fmt.Sprint("/proc/", node.PID())}
	for _, procs := range node.CgroupProcs() {
		running.Cgroups = append(running.Cgroups, filepath.Dir(procs))
	}
	require.NoError(t, json.NewEncoder(os.Stdout).Encode(running))
	_, _ = os.Stdin.Read(make([]byte, 1))
}
