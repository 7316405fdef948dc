package main

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/backend"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/server"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

var update = flag.Bool("update", false, "rewrite docs/reference.md")

func TestTheReferenceIsUpToDate(t *testing.T) {
	const path = "../../docs/reference.md"
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(reference()), 0o644))
	}
	written, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, reference(), string(written), "run: go test ./cmd/pannier -update")
}

func reference() string {
	var page strings.Builder
	page.WriteString("# Reference\n\n`go test ./cmd/pannier -update` writes this page from the declarations in the code.\n\n" +
		"## Keys\n\nKeys take any letter case, and an empty value counts as absent. [Stores](stores.md) says where each place is.\n")
	keyTable(&page, "Every back end", layout.CommonKeys())
	for _, b := range backend.All {
		keyTable(&page, "`"+b.Name+"`", b.Keys)
	}
	keyTable(&page, "The whole plugin", config.TopKeys)
	page.WriteString("\n## Commands\n")
	commands(&page, newRoot())
	fmt.Fprintf(&page, `
## Limits

[Limits](limits.md) says what happens past them.

| What | Most |
|---|---|
| A config or secrets file | %d MiB |
| One with its aliases written out | %d MiB |
| A key's value | %d bytes |
| A volume's or snapshot's name | %d bytes |
| An ID | %d bytes |
| A volume's mount flags | %d bytes |
| A request | %d MiB |
| Calls in flight, besides probes and unmounts | %d |
| Copies running or waiting | %d |
| Folder depth in a copy | %d |
`, config.MaxFile>>20, config.MaxExpanded>>20, config.MaxValue, volume.MaxName, volume.MaxID, mount.MaxFlags, server.MaxRequest>>20, server.MaxCalls, share.MaxCopies, tree.MaxDepth)
	return page.String()
}

func code(text string) string {
	if text == "" || text == "[]" {
		return ""
	}
	return "`" + text + "`"
}

func keyTable(page *strings.Builder, title string, keys config.Keys) {
	fmt.Fprintf(page, "\n### %s\n\n| Key | Place | Default | Meaning |\n|---|---|---|---|\n", title)
	for _, key := range keys {
		if !key.Ignored {
			names := code(strings.Join(append([]string{key.Name}, key.Aliases...), "`, `"))
			fmt.Fprintf(page, "| %s | %s | %s | %s |\n", names, key.Places, code(key.Default), key.Help)
		}
	}
}

func commands(page *strings.Builder, parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		fmt.Fprintf(page, "\n### `%s %s`\n\n%s.\n", parent.CommandPath(), cmd.Use, cmd.Short)
		if cmd.HasAvailableLocalFlags() {
			page.WriteString("\n| Flag | Default | Meaning |\n|---|---|---|\n")
		}
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if !f.Hidden {
				fmt.Fprintf(page, "| `--%s` | %s | %s |\n", f.Name, code(f.DefValue), strings.ReplaceAll(f.Usage, "<", `\<`))
			}
		})
		commands(page, cmd)
	}
}
