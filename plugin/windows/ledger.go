package windows

import (
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// use is the note of a link. It is written before the mapping, the hold and the link, and removed after them, so
// whatever happens in between, they are found again. The notes on a share's root are the users of its mapping.
type use struct {
	ID   string `json:"id"`
	Path string `json:"path"`
	// Staging is the link that this one leads to, if it is a publish.
	Staging string `json:"staging,omitempty"`
	Source  remote `json:"source"`
	// User and Proof stand for the login. They are empty if another program made the mapping.
	User  string `json:"user,omitempty"`
	Proof string `json:"proof,omitempty"`
	Boot  string `json:"boot"`
	// Holds is the folder that has the hold.
	Holds remote `json:"holds,omitempty"`
	Hold  string `json:"hold,omitempty"`
	// Ended says that the link is gone, and only the hold and the mapping are left.
	Ended bool `json:"ended,omitempty"`
}

func (u use) key() string { return volume.Digest(u.Boot, u.ID, strings.ToLower(u.Path)) + noteSuffix }

const (
	noteSuffix = ".json"
	secretFile = "secret"
)

// ledger keeps a file for each use.
type ledger struct {
	dir    string
	secret string // random; makes this plugin a holder of its own, and salts the proofs
	mu     sync.Mutex
	uses   map[string]use
}

func openLedger(dir string) (*ledger, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	l := &ledger{dir: dir, uses: map[string]use{}}
	secret, err := os.ReadFile(filepath.Join(dir, secretFile))
	if errors.Is(err, fs.ErrNotExist) {
		secret = []byte(rand.Text())
		err = l.write(secretFile, secret)
	}
	if err != nil {
		return nil, err
	}
	l.secret = string(secret)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), noteSuffix) {
			continue
		}
		var u use
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		if json.Unmarshal(data, &u) == nil && u.key() == entry.Name() {
			l.uses[u.key()] = u
		}
	}
	return l, err
}

// write replaces a file in one step, and on disk, since links and holds outlive a power cut.
func (l *ledger) write(name string, data []byte) error {
	temp := filepath.Join(l.dir, "new")
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(temp, filepath.Join(l.dir, name))
}

// proof lets two passwords be compared without keeping either. It is slow to make, so that it is slow to guess.
func (l *ledger) proof(password config.Secret) (string, error) {
	key, err := pbkdf2.Key(sha256.New, password.Reveal(), []byte(l.secret), 100_000, 16)
	return hex.EncodeToString(key), err
}

func (l *ledger) save(u use) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.uses[u.key()] == u {
		return nil
	}
	if err := l.store(u); err != nil {
		return fmt.Errorf("cannot write to --data-dir: %w", err)
	}
	l.uses[u.key()] = u
	return nil
}

func (l *ledger) store(u use) error {
	data, err := json.Marshal(u)
	if err != nil {
		return err
	}
	return l.write(u.key(), data)
}

// end marks a use, if it is still noted.
func (l *ledger) end(u use) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if current, ok := l.uses[u.key()]; ok && !current.Ended {
		current.Ended = true
		l.uses[u.key()] = current
		_ = l.store(current) // after a restart the missing link says the same
	}
}

func (l *ledger) remove(u use) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = os.Remove(filepath.Join(l.dir, u.key())) // a note that stays is finished again after a restart
	delete(l.uses, u.key())
}

// get returns the noted use with the ID, path and boot of u.
func (l *ledger) get(u use) (use, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	u, ok := l.uses[u.key()]
	return u, ok
}

func (l *ledger) find(match func(use) bool) (found []use) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, u := range l.uses {
		if match(u) {
			found = append(found, u)
		}
	}
	return found
}
