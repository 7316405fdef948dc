// Package nfs keeps volumes in a share of an NFS server.
package nfs

import (
	"regexp"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/share"
	"github.com/pannier-csi/pannier/plugin/volume"
)

var (
	keyServer = &config.Key{
		Name: "server", Places: config.Anywhere, Address: true, Parse: mount.Host,
		Help: "The NFS server's host name, or its IPv4 or IPv6 address.",
	}
	keyShare = &config.Key{
		Name: "share", Places: config.Anywhere, Address: true, Parse: layout.CleanPath,
		Help: "The exported path, or a folder below it.",
	}
)

// Backend is the NFS back end.
var Backend = share.Backend{
	Scheme: layout.Scheme{
		Name: "nfs",
		Keys: config.Keys{keyServer, keyShare},
		Transport: regexp.MustCompile(`^((nfs|mount)?vers=[234](\.[0-2])?|v[34](\.[0-2])?|minorversion=[0-2]|(mount)?port=[0-9]{1,5}|` +
			`(mount)?proto=(tcp|udp|rdma)6?|tcp|udp|rdma|sec=(sys|none|krb5[ip]?)(:(sys|none|krb5[ip]?))*|xprtsec=(none|m?tls)|(no)?lock|(no)?resvport)$`),
		OldID: oldID,
	},
	Locate: locate,
}

// oldID reads csi-driver-nfs's server#share#subDir#name#onDelete, and its earlier server/share/subDir.
func oldID(id string) map[string]string {
	fields := strings.Split(id, "#")
	if first, last := strings.Index(id, "/"), strings.LastIndex(id, "/"); len(fields) == 1 && first < last {
		fields = []string{id[:first], id[first+1 : last], id[last+1:]}
	}
	if len(fields) < 3 {
		return nil
	}
	return map[string]string{keyServer.Name: fields[0], keyShare.Name: "/" + fields[1], layout.KeySubDir.Name: fields[2]}
}

var (
	usualNames = map[string]string{
		"nfsvers": "vers", "v3": "vers=3", "v4": "vers=4", "v4.0": "vers=4.0", "v4.1": "vers=4.1", "v4.2": "vers=4.2",
		"tcp": "proto=tcp", "udp": "proto=udp", "rdma": "proto=rdma",
	}
	opposites = map[string]string{"soft": "hard", "softerr": "hard"}
)

func locate(s layout.Settings) (share.Location, error) {
	for _, key := range []*config.Key{keyServer, keyShare} {
		if !s.Has(key) {
			return share.Location{}, volume.Invalid.Errorf("key %q is missing; give both server and share", key.Name)
		}
	}
	// The plugin does its own retries, and finds the address itself.
	options := spellOut(slices.Concat(mount.Options{"hard"}, s.Configured, s.Given)).Settle(usualNames, opposites).Without("retry")
	if options.Has("addr", "mountaddr", "mounthost") {
		return share.Location{}, volume.Invalid.Errorf("the mount options addr, mountaddr and mounthost would lead to another server; remove them, and name the server with the key server")
	}
	e := export{s.Text(keyServer), s.Text(keyShare), options}
	return share.Location{Address: e.source(), Remote: e, Shared: true}, nil
}

// spellOut replaces actimeo by the four options that it sets, so that the later one wins in whatever order they are sent.
func spellOut(options mount.Options) (plain mount.Options) {
	for _, option := range options {
		if seconds, found := strings.CutPrefix(option, "actimeo="); found {
			plain = append(plain, "acregmin="+seconds, "acregmax="+seconds, "acdirmin="+seconds, "acdirmax="+seconds)
		} else {
			plain = append(plain, option)
		}
	}
	return plain
}
