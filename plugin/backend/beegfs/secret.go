package beegfs

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/pannier-csi/pannier/plugin/config"
)

const (
	encodingRaw    = "raw"
	encodingBase64 = "base64"
	// leastSecret is the fewest bytes that the kernel client accepts.
	leastSecret = 4
)

var (
	keyConnAuth = &config.Key{
		Name: "connAuth", Places: config.InSecrets,
		Help: "The file system's shared secret.",
	}
	keyEncoding = &config.Key{
		Name: "encoding", Places: config.InSecrets, Default: encodingRaw,
		Help: "With `raw`, the secret is the text of `connAuth` and a newline. With `base64` it is exactly the decoded bytes.",
	}
	keyTLSCert = &config.Key{Name: "tlsCert"}
)

// secretBytes returns what the servers' connAuthFile must hold, or nothing if no secret is given.
func secretBytes(secrets config.Secrets) (string, error) {
	text := secrets.Reveal(keyConnAuth)
	if text == "" {
		return "", nil
	}
	switch strings.ToLower(strings.TrimSpace(secrets.Reveal(keyEncoding))) {
	case "", encodingRaw:
		text += "\n"
	case encodingBase64:
		decoded, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
		if err != nil {
			return "", errors.New(`key "connAuth" is not base64; give what ` + "`base64` prints for the servers' connAuthFile")
		}
		text = string(decoded)
	default:
		return "", errors.New(`key "encoding" is not known; use raw or base64`)
	}
	if len(text) < leastSecret {
		return "", fmt.Errorf(`key "connAuth" comes to fewer than the %d bytes that BeeGFS needs; give the whole secret`, leastSecret)
	}
	return text, nil
}

// readByHost reads a list of maps that each give sysMgmtdHost, the needed key and perhaps others.
// Of two for one host, the later wins.
func readByHost(in config.Foreign, flag string, value func(config.Secrets) (string, error), needed *config.Key, others ...string) (map[string]string, error) {
	byHost := map[string]string{}
	names := append([]string{keyHost.Name, needed.Name}, others...)
	return byHost, in.ReadSecretYAML(flag, func(list *yaml.Node) error {
		return config.EachItem(list, func(item *yaml.Node) error {
			fields := config.Values{}
			err := config.EachField(item, config.InSecrets, names, func(name string, node *yaml.Node) (err error) {
				place := config.InStore // which allows a comment after the value
				if name == needed.Name {
					place = config.InSecrets
				}
				fields[name], err = config.Scalar(place, name, node)
				return err
			})
			if err != nil {
				return err
			}
			if !fields.Has(keyHost) || !fields.Has(needed) {
				return fmt.Errorf("the item lacks %s or %s; give both, with a dash before the first only", keyHost.Name, needed.Name)
			}
			host, err := parseHost(fields.Text(keyHost))
			if err != nil {
				return fmt.Errorf("key %q: the value %w", keyHost.Name, err)
			}
			byHost[host], err = value(config.Hide(fields))
			return err
		})
	})
}

func certificate(fields config.Secrets) (string, error) { return fields.Reveal(keyTLSCert) + "\n", nil }
