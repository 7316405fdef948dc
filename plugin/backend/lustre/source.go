package lustre

import (
	"errors"
	"net/netip"
	"regexp"
	"strings"

	"github.com/pannier-csi/pannier/plugin/layout"
	"github.com/pannier-csi/pannier/plugin/mount"
)

// nid is an address on one of LNet's networks.
type nid struct{ address, network string }

// servers are a file system's management servers, which stand in for each other. Each has one or more NIDs.
type servers [][]nid

// source is a folder of a file system.
type source struct {
	servers      servers
	name, folder string
}

var (
	networkPattern = regexp.MustCompile(`^([a-z][a-z0-9]*[a-z])([0-9]{0,5})$`)
	namePattern    = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,8}$`)

	errNID = errors.New("has a server that is not a NID; write each as 192.0.2.1@tcp, with colons between failover servers and commas between one server's NIDs")
)

func (s servers) String() string {
	var text strings.Builder
	for i, server := range s {
		for j, n := range server {
			if j > 0 {
				text.WriteString(",")
			} else if i > 0 {
				text.WriteString(":")
			}
			text.WriteString(n.address + "@" + n.network)
		}
	}
	return text.String()
}

func (s source) String() string {
	return strings.TrimSuffix(s.servers.String()+":/"+s.name+"/"+s.folder, "/")
}

func parseSource(text string) (s source, err error) {
	list, path, found := strings.Cut(text, ":/")
	if !found {
		return s, errors.New("has no `:/` before the file system's name; write it as 192.0.2.1@tcp:/fs, or 192.0.2.1@tcp:/fs/folder")
	}
	if s.servers, err = parseServers(list); err != nil {
		return s, err
	}
	if path, err = layout.CleanPath(path); err != nil {
		return s, err
	}
	if s.name, s.folder, _ = strings.Cut(path[1:], "/"); !namePattern.MatchString(s.name) {
		return s, errors.New("has no file system's name after `:/`; that is up to 8 letters, digits, dashes and underscores")
	}
	s.folder = strings.TrimRight(s.folder, " /")
	return s, nil
}

func parseServers(text string) (servers, error) {
	all := servers{nil}
	for text = strings.ToLower(text); ; {
		// The colons of an IPv6 address part nothing.
		skip := 0
		if address, _, found := strings.Cut(text, "@"); found {
			if _, err := netip.ParseAddr(strings.Trim(address, " []")); err == nil {
				skip = len(address)
			}
		}
		end := len(text)
		if at := strings.IndexAny(text[skip:], ":,"); at >= 0 {
			end = skip + at
		}
		n, err := parseNID(strings.TrimSpace(text[:end]))
		if err != nil {
			return nil, err
		}
		all[len(all)-1] = append(all[len(all)-1], n)
		if end == len(text) {
			return all, nil
		}
		if text[end] == ':' {
			all = append(all, nil)
		}
		text = text[end+1:]
	}
}

// parseNID spells a NID as the kernel does: with a network, and with no number on network 0.
func parseNID(text string) (nid, error) {
	address, network, named := strings.Cut(text, "@")
	if !named {
		network = "tcp"
	}
	address, err := mount.Host(address)
	parts := networkPattern.FindStringSubmatch(network)
	// A bare number is a port that someone has put after a colon.
	if err != nil || parts == nil || !named && isNumber(address) {
		return nid{}, errNID
	}
	return nid{address, parts[1] + strings.TrimLeft(parts[2], "0")}, nil
}

func isNumber(text string) bool { return strings.Trim(text, "0123456789") == "" }
