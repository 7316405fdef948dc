package windows

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/pannier-csi/pannier/plugin/backend/smb"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// script never changes. Its values come on its standard input, in base64, so that none is read as code or bent by a
// code page, and none shows in a process's arguments or environment. It gives no cmdlet a bare password, which module
// logging would record, and Get-SmbGlobalMapping no path, which it would read as a pattern.
//
//go:embed mapping.ps1
var script string

// HostProcess is the host as a process that runs on it reaches it.
type HostProcess struct {
	// Privacy makes each mapping demand encryption.
	Privacy bool
}

// run returns what the script printed, which after a failure is the cause.
func (h HostProcess) run(ctx context.Context, verb, root string, account smb.Account) (string, error) {
	var fields []string
	for _, value := range []string{verb, root, account.User, account.Password.Reveal(), strconv.FormatBool(h.Privacy)} {
		fields = append(fields, base64.StdEncoding.EncodeToString([]byte(value)))
	}
	cmd := exec.CommandContext(ctx, "powershell", "-NoProfile", "-NonInteractive", "-Command", script)
	cmd.Stdin, cmd.WaitDelay = strings.NewReader(strings.Join(fields, ",")+"\n"), time.Second
	out, err := cmd.Output()
	if errors.Is(err, exec.ErrNotFound) {
		return "", volume.Unsupported.Errorf("powershell is not on PATH; run the plugin as a HostProcess container, or leave out --host-process to use csi-proxy")
	}
	if err != nil {
		return cmp.Or(string(out), err.Error()), err
	}
	return string(out), nil
}

func (h HostProcess) Mapped(ctx context.Context, root string) (bool, error) {
	answer, err := h.run(ctx, "ask", root, smb.Account{})
	if err != nil && answer != "" {
		return false, fmt.Errorf("cannot list the host's SMB mappings: %s; the plugin must run as NT AUTHORITY\\SYSTEM on Windows Server 2019 or later", oneLine(answer))
	}
	return strings.TrimSpace(answer) == "True", err
}

func (h HostProcess) Map(ctx context.Context, root string, account smb.Account) error {
	answer, err := h.run(ctx, "map", root, account)
	if err != nil && answer != "" {
		return explainMap(root, answer, account)
	}
	return err
}

func (h HostProcess) Unmap(ctx context.Context, root string) error {
	answer, err := h.run(ctx, "unmap", root, smb.Account{})
	if err != nil && answer != "" {
		return fmt.Errorf("cannot remove the mapping of %s: %s", root, oneLine(answer))
	}
	return err
}

// LinkRemote ends the target in a separator, without which Go programs such as containerd cannot resolve a share's root.
func (h HostProcess) LinkRemote(ctx context.Context, path, folder string, _ smb.Account) error {
	return h.Link(ctx, path, folder+string(filepath.Separator))
}

func (HostProcess) Link(_ context.Context, path, to string) error { return os.Symlink(to, path) }

func (HostProcess) Exists(_ context.Context, path string) (bool, error) {
	_, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Leads asks for a folder, since a link that was made while its server did not answer is a link to a file.
func (HostProcess) Leads(_ context.Context, path string) bool {
	if _, err := os.Readlink(path); err != nil {
		return false
	}
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (HostProcess) Remove(_ context.Context, path string) error { return os.Remove(path) }

func (HostProcess) Contained() bool { return false }
