package mount

import (
	"errors"
	"net/netip"
	"regexp"
	"strings"
)

var hostName = regexp.MustCompile(`^[a-z0-9_][a-z0-9_.-]{0,252}$`)

// Host checks a server's name or IP address, and returns its one spelling, without brackets.
func Host(text string) (string, error) {
	text = strings.ToLower(text)
	if addr, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil && (addr.Zone() == "" || hostName.MatchString(addr.Zone())) {
		return addr.String(), nil
	}
	if !hostName.MatchString(text) {
		return "", errors.New("is not a host name or an IP address; give it alone, with any port as the mount option port=")
	}
	return text, nil
}
