package smb

import (
	"cmp"
	"encoding/base64"
	"errors"
	"regexp"
	"strings"
	"unicode"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
	"github.com/pannier-csi/pannier/plugin/volume"
)

var (
	keyUsername = &config.Key{
		Name: "username", Aliases: []string{"user"}, Places: config.InSecrets, Parse: parseName,
		Help: "The user to log in as, alone or as `DOMAIN\\user`. For a guest login, or an account with no password, add the mount option `guest`.",
	}
	keyPassword = &config.Key{
		Name: "password", Places: config.InSecrets, Parse: parsePassword,
		Help: "The password, exactly, but for a final line end.",
	}
	keyDomain  = &config.Key{Name: "domain", Places: config.InSecrets, Parse: parseName, Help: "The user's domain or workgroup."}
	keyTickets = &config.Key{
		Name: "krb5cc", Pattern: regexp.MustCompile(`^(?i)krb5cc_[0-9]+$`), Places: config.InSecrets, Parse: parseTickets,
		Help: "A Kerberos ticket cache in base64, for the mount options `sec=krb5,cruid=<uid>`. It may also be called `krb5cc_<uid>`.",
	}
	keyCacheDir = &config.Key{
		Name: "krb5CacheDirectory", Places: config.InStore, Default: "/tmp",
		Help: "Where the host's Kerberos library looks for `krb5cc_<uid>`. A container needs it mounted at the same path.",
	}
)

func parseName(text string) (string, error) {
	if text = strings.TrimSpace(text); strings.ContainsFunc(text, unicode.IsControl) || strings.ContainsAny(text, `,"`) {
		return "", errors.New("holds a comma, a quote or a control character, which no SMB account's name has; remove it")
	}
	return text, nil
}

func parsePassword(text string) (string, error) {
	// Tools that read a secret from a file leave its line end on.
	if text = strings.TrimRight(text, "\r\n"); strings.ContainsRune(text, 0) || len(text) > 512 {
		return "", errors.New("holds a NUL or is longer than the kernel's limit of 512 bytes; choose another")
	}
	return text, nil
}

func parseTickets(text string) (string, error) {
	cache, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
	if err != nil || readTickets(string(cache)).principal == "" {
		return "", errors.New("is not a ticket cache in base64; make one with `kinit -c FILE`, and encode it with `base64 -w0`")
	}
	return string(cache), nil
}

// login is who to mount as.
type login struct {
	guest, kerberos  bool
	stores           bool // it is the store's, not the volume's
	username, domain string
	password         config.Secret
	tickets          config.Secret
}

// loginFor takes the volume's secrets, or else credentials among its mount flags, or else the store's. It never mixes
// one's user with another's password.
func loginFor(s layout.Settings, options mount.Options) (login, error) {
	given := s.Given.Settle(usualNames, opposites)
	flavor, _ := options.Get("sec")
	l := login{kerberos: strings.HasPrefix(flavor, "krb5"), guest: options.Has("guest") || flavor == "none"}
	l.domain, _ = options.Get("domain")
	l.domain = cmp.Or(s.Secrets.Reveal(keyDomain), l.domain)
	inSecrets := s.Secrets.Reveal(keyUsername)+s.Secrets.Reveal(keyPassword)+s.Secrets.Reveal(keyTickets) != ""
	ownSecrets, ownFlags := inSecrets && !s.StoreSecrets, given.Has("username", "password", "guest")
	switch {
	case ownSecrets, inSecrets && !ownFlags:
		l.username = s.Secrets.Reveal(keyUsername)
		l.password, l.tickets = s.Secrets[keyPassword.Name], s.Secrets[keyTickets.Name]
		if l.username == "" && ownSecrets {
			l.username, _ = given.Get("username")
		}
	case ownFlags:
		l.username, l.password = inOptions(given)
	default:
		l.username, l.password = inOptions(options)
	}
	if domain, user, found := strings.Cut(strings.ReplaceAll(l.username, "/", `\`), `\`); found {
		l.username, l.domain = user, cmp.Or(domain, l.domain)
	}
	l.guest = l.guest && l.password.Reveal() == ""
	configured, _ := s.Configured.Get("port")
	port, moved := given.Get("port")
	if l.stores = !ownSecrets && !ownFlags && l.password.Reveal()+l.tickets.Reveal() != ""; l.stores && moved && port != cmp.Or(configured, "445") {
		return l, volume.Invalid.Errorf("the mount flag port would send the store's credentials to another server than they are for; " +
			"remove it, or give the volume secrets of its own")
	}
	return l, nil
}

func inOptions(options mount.Options) (username string, password config.Secret) {
	username, _ = options.Get("username")
	text, found := options.Get("password")
	if !found {
		username, text, _ = strings.Cut(username, "%") // as mount.cifs reads it
	}
	return username, config.NewSecret(text)
}

// check fails if there is no one to log in as. There is no falling back to a guest.
func (l login) check() error {
	for i, missing := range []bool{l.username == "", l.password.Reveal() == ""} {
		if missing && !l.guest && !l.kerberos {
			return volume.Denied.Errorf("bad credentials: the secret %q is missing; give username and password in the volume's secrets or under its store in the secrets file, or use the mount option guest",
				[]string{keyUsername.Name, keyPassword.Name}[i])
		}
	}
	return nil
}

// Account is a login as Windows takes it.
type Account struct {
	// User is DOMAIN\user, or user@domain.
	User     string
	Password config.Secret
	// Stores says that it is from the operator's files, and not from the volume.
	Stores bool
}

// Account fails unless the login has a user and a password, since Windows maps a share with nothing else.
func (s Share) Account() (Account, error) {
	l := s.login
	if l.username == "" || l.password.Reveal() == "" {
		return Account{}, volume.Denied.Errorf("bad credentials: Windows needs the secrets username and password, and takes no guest or ticket cache; " +
			"give both in the volume's node-stage secret, or under its store in the secrets file")
	}
	// Without a domain Windows fails with error 1312. This one stands for the server's own accounts.
	if l.domain != "" || !strings.Contains(l.username, "@") {
		l.username = cmp.Or(l.domain, "localhost") + `\` + l.username
	}
	return Account{l.username, l.password, l.stores}, nil
}
