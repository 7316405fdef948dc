// Package smb keeps volumes in a share of an SMB server.
package smb

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/share"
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

// Backend is the SMB back end.
var Backend = share.Backend{
	Name:   "smb",
	Groups: true,
	Keys:   config.Keys{keySource, keyServer, keyShare, keyUsername, keyPassword, keyDomain, keyTickets, keyCacheDir},
	Tidy:   joinSource,
	Locate: locate,
	Transport: regexp.MustCompile(`^(vers=([123](\.[0-9]{1,2}){0,2}|default)|port=[0-9]{1,5}|sec=(none|krb5i?|ntlm(v2|ssp)?i?)|cruid=[0-9]{1,10}|` +
		`guest|seal|sign|nodfs|noserverino|mfsymlinks|sfu)$`),
	OldID: oldID,
}

func parseSource(text string) (string, error) {
	text = strings.TrimPrefix(strings.ReplaceAll(text, `\`, "/"), "smb:")
	host, path, _ := strings.Cut(strings.TrimLeft(text, "/"), "/")
	host, hostErr := mount.Host(host)
	path, err := share.CleanPath(path)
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
	return map[string]string{keySource.Name: fields[0], share.KeySubDir.Name: fields[1]}
}

var (
	usualNames = map[string]string{"user": "username", "pass": "password", "dom": "domain", "workgroup": "domain", "cred": "credentials"}
	opposites  = map[string]string{"soft": "hard"}
	// elsewhere are the options that make the kernel connect to another place than the source says.
	elsewhere = []string{"ip", "addr", "unc", "target", "path", "prefixpath", "source"}
)

func locate(s share.Settings) (share.Location, error) {
	if !s.Has(keySource) {
		return share.Location{}, volume.Invalid.Errorf(`key "source" is missing; give the share as //server/share`)
	}
	// A login of its own keeps the kernel from lending one volume's session to another's credentials. Deferred closes
	// crash some kernels when mounts go in parallel, and keep the server from renaming a folder.
	defaults := mount.Options{"nosharesock", "closetimeo=0"}
	options := slices.Concat(defaults, ownerOptions(s.Values), s.Configured, s.Given).Settle(usualNames, opposites)
	switch {
	case options.Has(elsewhere...):
		return share.Location{}, volume.Invalid.Errorf("the mount options %s would lead to another place than the key source names; remove them", strings.Join(elsewhere, ", "))
	case options.Has("credentials"):
		return share.Location{}, volume.Invalid.Errorf("the mount option credentials would read a file on the host; put username and password in the volume's secrets or the secrets file")
	case options.Has("sharesock"):
		return share.Location{}, volume.Invalid.Errorf("the mount option sharesock would let volumes share a login; remove it")
	}
	login, err := loginFor(s, options)
	if err != nil {
		return share.Location{}, err
	}
	r := remote{s.Text(keySource), options.Without("username", "password", "domain", "guest"), login, s.Text(keyCacheDir)}
	return share.Location{Address: r.source, Remote: r, Shared: true, NoOwners: true}, nil
}

// ownerOptions stand in for chown and chmod, which an SMB server would not keep.
func ownerOptions(values config.Values) mount.Options {
	mode := 0o777
	var options mount.Options
	for _, key := range []*config.Key{share.KeyUID, share.KeyGID} {
		if values.Has(key) {
			options, mode = append(options, key.Name+"="+values.Text(key), "force"+key.Name), 0o770
		}
	}
	if values.Has(share.KeyMode) {
		mode = values.Number(share.KeyMode)
	}
	return append(options, fmt.Sprintf("dir_mode=0%o", mode), fmt.Sprintf("file_mode=0%o", mode&0o777))
}
