// Package smb keeps volumes in a share of an SMB server.
package smb

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
)

var (
	keySource = &config.Key{
		Name: "source", Places: config.Anywhere, Address: true, Parse: parseSource,
		Help: "The share, as `//server/share`, or a folder below it.",
	}
	keyServer = &config.Key{Name: "server", Places: config.Anywhere, Parse: mount.Host, Help: "With `share`, another way to write `source`."}
	keyShare  = &config.Key{Name: "share", Places: config.Anywhere, Help: "With `server`, another way to write `source`."}
)

// Scheme is how keys and IDs name a share, on every system.
var Scheme = layout.Scheme{
	Name: "smb",
	Keys: config.Keys{keySource, keyServer, keyShare, keyUsername, keyPassword, keyDomain, keyTickets, keyCacheDir},
	Tidy: joinSource,
	Transport: regexp.MustCompile(`^(vers=([123](\.[0-9]{1,2}){0,2}|default)|port=[0-9]{1,5}|sec=(none|krb5i?|ntlm(v2|ssp)?i?)|cruid=[0-9]{1,10}|` +
		`guest|seal|sign|nodfs|noserverino|mfsymlinks|sfu)$`),
	OldID: oldID,
}

func parseSource(text string) (string, error) {
	text = strings.TrimPrefix(strings.ReplaceAll(text, `\`, "/"), "smb:")
	host, path, _ := strings.Cut(strings.TrimLeft(text, "/"), "/")
	host, hostErr := mount.Host(host)
	path, err := layout.CleanPath(path)
	if hostErr != nil || path == "/" {
		return "", errors.New("is not a share; write //server/share, with any port as the mount option port= and credentials in secrets")
	}
	return "//" + host + path, err
}

// joinSource reads democratic-csi's server and share as a source.
func joinSource(values config.Values) error {
	if !values.Has(keyServer) && !values.Has(keyShare) {
		return nil
	}
	source, err := parseSource("//" + values.Text(keyServer) + "/" + values.Text(keyShare))
	if err != nil || !values.Has(keyServer) || values.Has(keySource) && values.Text(keySource) != source {
		return errors.New(`keys "server" and "share" must together name a share, and the same one as "source" if that is given; write source = "//server/share" instead`)
	}
	delete(values, keyServer.Name)
	delete(values, keyShare.Name)
	values[keySource.Name] = source
	return nil
}

// oldID reads csi-driver-smb's host/share#subDir#name#onDelete.
func oldID(id string) map[string]string {
	fields := strings.Split(id, "#")
	if len(fields) < 2 || !strings.Contains(fields[0], "/") {
		return nil
	}
	return map[string]string{keySource.Name: fields[0], layout.KeySubDir.Name: fields[1]}
}

var (
	usualNames = map[string]string{"user": "username", "pass": "password", "dom": "domain", "workgroup": "domain", "cred": "credentials"}
	opposites  = map[string]string{"soft": "hard"}
	// elsewhere are the options that make the kernel connect to another place than the source says.
	elsewhere = []string{"ip", "addr", "unc", "target", "path", "prefixpath", "source"}
)

// Share is a checked source, with the options and the login to reach it by.
type Share struct {
	Source string
	// Options holds nothing of the login.
	Options mount.Options
	login   login
}

// Settle checks settings. Their mount options win over defaults.
func Settle(s layout.Settings, defaults ...string) (Share, error) {
	if !s.Has(keySource) {
		return Share{}, volume.Invalid.Errorf(`key "source" is missing; give the share as //server/share`)
	}
	options := slices.Concat(defaults, s.Configured, s.Given).Settle(usualNames, opposites)
	switch {
	case options.Has(elsewhere...):
		return Share{}, volume.Invalid.Errorf("the mount options %s would lead to another place than the key source names; remove them", strings.Join(elsewhere, ", "))
	case options.Has("credentials"):
		return Share{}, volume.Invalid.Errorf("the mount option credentials would read a file on the host; put username and password in the volume's secrets or the secrets file")
	case options.Has("sharesock"):
		return Share{}, volume.Invalid.Errorf("the mount option sharesock would let volumes share a login; remove it")
	}
	login, err := loginFor(s, options)
	return Share{s.Text(keySource), options.Without("username", "password", "domain", "guest"), login}, err
}
