//go:build linux

// Demo shows Pannier at work on real Nomad and Consul, in a sandbox that it removes afterwards. `make demo` runs it.
package main

import (
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/pannier-csi/pannier/test/lab"
	"github.com/pannier-csi/pannier/test/sandbox"
)

func main() {
	binary := flag.String("binary", "bin/pannier", "the pannier program")
	keep := flag.Bool("keep", false, "keep the cluster up after the last step, until Ctrl-C")
	flag.Parse()

	d := &demo{}
	d.check(sandbox.Enter())
	var err error
	d.binary, err = filepath.Abs(*binary)
	d.check(err)
	if _, err := os.Stat(d.binary); err != nil {
		d.Fatalf("%v; run: make build", err)
	}

	d.step("Start Nomad and Consul, with ACLs on, on a loopback network of their own.")
	d.cluster, err = lab.Start(lab.Options{Clients: 1, Consul: true})
	d.check(err)
	d.tell()
	if *keep {
		d.stay()
	} else {
		d.deleteVolumes()
	}
	d.step("Stop the cluster and remove its files.")
	d.check(d.cluster.Close())
	fmt.Println("\nDone. `make demo KEEP=1` keeps the cluster up to look around in.")
}

// demo narrates, and stands in for a test wherever package lab wants one.
type demo struct {
	cluster *lab.Cluster
	binary  string
	steps   int
}

func (d *demo) Helper() {}

// Fatalf needs no clean-up: the cluster ends with this process.
func (d *demo) Fatalf(format string, args ...any) {
	if d.cluster != nil {
		fmt.Fprintln(os.Stderr, d.cluster.Report())
	}
	fmt.Fprintf(os.Stderr, "demo: "+format+"\n", args...)
	os.Exit(1)
}

func (d *demo) check(err error) {
	if err != nil {
		d.Fatalf("%v", err)
	}
}

func (d *demo) step(text string) {
	d.steps++
	fmt.Printf("\n%d. %s\n", d.steps, text)
}

func (d *demo) show(text string) {
	for line := range strings.Lines(strings.TrimRight(text, "\n")) {
		fmt.Println("   " + strings.TrimRight(line, " \n"))
	}
}

// try shows a command and its output. The command runs on the client, from the repository's root.
func (d *demo) try(input, program string, args ...string) (string, error) {
	d.show("$ " + filepath.Base(program) + " " + strings.Join(args, " "))
	cmd := d.cluster.Nodes[0].Command(program, args...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	d.show(string(out))
	return string(out), err
}

func (d *demo) run(program string, args ...string) string {
	out, err := d.try("", program, args...)
	d.check(err)
	return out
}

// stay writes a script that opens a shell on the client, and waits for Ctrl-C.
func (d *demo) stay() {
	shell := d.cluster.Nodes[0].Command("bash", "--norc")
	script := fmt.Sprintf("#!/bin/sh\ncd %s\nexec nsenter --net=/proc/%d/ns/net env -i TERM=\"$TERM\"", lab.Quote(lab.RepoFile(d, ".")), os.Getpid())
	shell.Env = append(shell.Env, "PS1=demo# ", "PATH="+filepath.Dir(d.binary)+":"+os.Getenv("PATH"))
	for _, word := range slices.Concat(shell.Env, shell.Args) {
		script += " " + lab.Quote(word)
	}
	path := filepath.Join(d.cluster.Dir, "shell")
	d.check(os.WriteFile(path, []byte(script+"\n"), 0o700))

	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	d.step("The cluster stays up until Ctrl-C. For a shell inside it, run this in another terminal:")
	d.show("sudo " + path + `

Things to try there:

pannier status
pannier doctor
nomad volume status -verbose data
nomad job run jobs/volumes/consumer.nomad.hcl
nomad volume delete restored && pannier trash list
consul catalog services -tags
ls /var/lib/pannier/store/volumes

The daemons' logs are in ` + d.cluster.Dir + "/log.")
	<-stop
}
