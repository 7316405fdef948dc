//go:build guest

package conformance

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

type (
	smbServer   struct{ group }
	kerberosSMB struct{ group }
)

func TestSMB(t *testing.T) {
	runAlone(t, smb(), stalledStore{}, underConsul{})
	run(t, smb(), everyStore{}, sharedStore{}, unlimited{}, fileServer{}, smbServer{})
}

func TestKerberosSMB(t *testing.T) { run(t, smb(), kerberosSMB{}) }

func smb() backend {
	return backend{
		kind: "smb", emulated: true, apart: []string{"nosharesock"},
		newStore: func(r *rig) store {
			return r.newShare("share", "/srv/smb", settings{"username": "lab", "password": labPassword})
		},
		stallable: func(r *rig) (store, store, func() func()) {
			return r.newStore(r), r.newStore(r).at(sparedHost), r.stallServers
		},
	}
}

func (r *rig) newShare(share, parent string, login settings) store {
	dir := r.newDir(parent)
	return store{
		keys: settings{"source": "//" + usualHost + "/" + share + "/" + filepath.Base(dir)}, login: login,
		root: dir, base: filepath.Join(dir, "pannier"),
	}
}

var accounts sync.Mutex

// account makes a user of the guest's Samba, or changes its password.
func (r *rig) account(name, password string) (login settings, uid uint32) {
	accounts.Lock()
	defer accounts.Unlock()
	if _, err := user.Lookup(name); err != nil {
		r.command("", "useradd", name)
	}
	r.command(password+"\n"+password+"\n", "smbpasswd", "-s", "-a", name)
	made, err := user.Lookup(name)
	require.NoError(r, err)
	id, err := strconv.ParseUint(made.Uid, 10, 32)
	require.NoError(r, err)
	return settings{"username": name, "password": password}, uint32(id)
}

func (smbServer) AnyPasswordArrivesExactly(r *rig) {
	r.login, _ = r.account("odd", ` `+canary+`,,$HOME "q" 's' \n = %s #`+"`\u00e9\u4e16,uid=7, ")
	n := r.start()
	n.fill(volume{name: "configured"}, "configured")

	given := r.newStore(r)
	given.login, _ = r.account("odder", ","+canary+",")
	m := n.mount(n.create(given.inline("given")))
	require.NoError(r, m.touch())
	require.Empty(r, strings.Join(readAll(n.proc("task/*/children")), ""))

	given.login = given.login.with("password", canary+"\nuid=7")
	require.ErrorContains(r, n.createError(given.inline("broken")), "password")
}

func readAll(paths []string) (texts []string) {
	for _, path := range paths {
		texts = append(texts, readIfThere(path))
	}
	return texts
}

func (smbServer) VolumesWithDifferentCredentialsNeverShareALogin(r *rig) {
	r.named = nil
	n := r.start()
	r.login = r.login.with("domain", "LABDOMAIN")
	r.write(filepath.Join(r.root, "common", "notes"), "")
	require.NoError(r, os.Chmod(filepath.Join(r.root, "common"), 0o777))
	common := r.keys.with("subDir", "common")
	first := n.mount(r.registered("first", "nas", common))
	_, options := first.options()
	require.Subset(r, options, []string{"username=lab", "domain=LABDOMAIN"})

	for _, wrong := range []settings{r.login.with("password", canary), {"username": "lab"}} {
		v := r.registered("wrong", "nas", common)
		v.secrets = wrong
		require.ErrorContains(r, n.mountError(v), "password")
	}
	other := r.registered("other", "nas", common)
	var uid uint32
	other.secrets, uid = r.account("other", canary)
	n.mount(other).write("theirs", "")
	first.write("ours", "")
	require.Equal(r, uid, r.stat(filepath.Join(r.root, "common", "theirs")).Uid)
	require.NotEqual(r, uid, r.stat(filepath.Join(r.root, "common", "ours")).Uid)
}

func (smbServer) ConfiguredCredentialsGoOnlyToTheirServer(r *rig) {
	n := r.start()
	v := n.create(volume{name: "db"})
	elsewhere := r.at("127.0.0.5")
	elsewhere.login = nil
	require.ErrorContains(r, n.createError(elsewhere.inline("lure")), "username")
	require.ErrorContains(r, n.mountError(elsewhere.registered("lure", "nas", elsewhere.keys)), "username")
	require.Error(r, n.mountError(elsewhere.registered("lure", "nas", elsewhere.keys.with("store", "default"))))
	for _, flag := range []string{"ip=127.0.0.5", "addr=127.0.0.5", "unc=" + elsewhere.keys["source"], "port=1445"} {
		require.Error(r, n.mountError(v.flagged(flag)), flag)
	}
	require.Empty(r, r.command("", "ss", "-Htan", "dst", "127.0.0.5"))
}

func (smbServer) MountsAreHardAndAnyUserCanSetItsFilesModesAndTimes(r *rig) {
	n := r.start()
	m := n.mount(n.create(volume{name: "db"}))
	_, options := m.options()
	require.Contains(r, options, "hard")
	require.NoError(r, asUser(1000, 1000, func() error {
		return errors.Join(m.touch(), os.Chmod(m.path("touched"), 0o755), os.Chtimes(m.path("touched"), time.Unix(1e9, 0), time.Unix(1e9, 0)))
	}))
}

func (smbServer) AGuestLogsInOnlyWhenAskedTo(r *rig) {
	public := r.newShare("public", "/srv/public", nil)
	r.named = nil
	n := r.start()
	require.ErrorContains(r, n.createError(public.inline("db")), "guest")
	v := n.fill(public.inline("db").flagged("guest"), "rows")
	n.reboot()
	n.delete(v)
	require.Empty(r, r.glob(public.base, "volumes/*/*/data"))
	require.NotEmpty(r, r.names(filepath.Join(public.base, "trash")))
}

func (smbServer) ARotatedPasswordIsUsedByTheNextMount(r *rig) {
	r.login, _ = r.account("rotated", canary+"1")
	n := r.start()
	v := n.create(volume{name: "db"})
	check := n.mount(v).keepWriting()

	// Only a new login can fail, so this shows that the next mount makes one.
	r.login = r.login.with("password", canary+"2")
	n.reload()
	r.eventually(func() error {
		if err := n.mountError(v); err == nil || !strings.Contains(err.Error(), "password") {
			return errors.Join(errors.New("the new password has not been refused"), err)
		}
		return nil
	})
	r.account("rotated", canary+"2")
	r.eventually(func() error { return n.mountError(v) })

	r.write(n.path("secrets.yaml"), "stores: {default: {password: "+canary+": [}}")
	n.signal(unix.SIGHUP)
	n.awaitLog("not valid YAML")
	require.NoError(r, n.mount(v).touch())
	check()
}

func (smbServer) APasswordThatTheServerHasChangedIsNamedAtTheNextReconnect(r *rig) {
	const ownHost = "127.0.0.7"
	r.store = r.at(ownHost)
	r.login, _ = r.account("changed", canary+"1")
	n := r.start()
	n.create(volume{name: "db"})
	r.account("changed", canary+"2")
	r.command("", "ss", "--kill", "--tcp", "dst", ownHost)
	r.eventually(func() error {
		if err := n.createError(volume{name: "other"}); err == nil || !strings.Contains(err.Error(), "bad credentials") {
			return errors.Join(errors.New("the login has not been called bad"), err)
		}
		return nil
	})
}

func (smbServer) WhatWasMissingAMomentAgoIsFound(r *rig) {
	v := r.start().create(volume{name: "db"})
	for _, folder := range []string{r.base, r.glob(r.base, "volumes/*")[0]} {
		require.NoError(r, os.Rename(folder, folder+".away"))
		n := r.start()
		m := n.claim(v)
		require.Error(r, m.attach())
		require.NoError(r, os.Rename(folder+".away", folder))
		require.NoError(r, m.attach(), folder)
		m.unmount()
	}
}

// The client also stops using the server's inode numbers by itself, when it meets one folder under two names.
func (smbServer) APublishCanBeRepeatedAfterTheClientRenumbersTheFolder(r *rig) {
	r.options = []string{"noserverino"}
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	kept, data := n.mount(v), r.dataDir("rows")
	require.NoError(r, os.Rename(data, data+".away"))
	r.eventually(func() error {
		if n.mountError(v) == nil {
			return errors.New("the client has not missed the folder")
		}
		return nil
	})
	require.NoError(r, os.Rename(data+".away", data))
	r.eventually(func() error { return n.mountError(v) })
	require.NotEqual(r, r.stat(kept.target).Ino, r.stat(n.mount(v).target).Ino)

	require.NoError(r, kept.publish())
	require.Len(r, r.mountsBelow(kept.target), 1)
	kept.write("after", "kept")
	require.Equal(r, "kept", r.read(filepath.Join(data, "after")))

	intruder := n.claim(n.create(volume{name: "other"}))
	require.NoError(r, intruder.stage())
	misled := *intruder
	misled.target = kept.target
	r.refused(misled.publish(), codes.AlreadyExists)

	r.write(filepath.Join(r.root, "one", "rows"), "")
	r.write(filepath.Join(r.root, "two", "rows"), "")
	moved := *n.mount(r.registered("moved", "nas", r.keys.with("subDir", "one")).as(manyReaders))
	moved.v.context = r.keys.with("subDir", "two")
	r.refused(moved.publish(), codes.AlreadyExists)
}

// Linux 6.1 fails on this when closes are deferred, and the guest stops at any such failure.
func (smbServer) UnmountsInParallelSpareTheKernel(r *rig) {
	n := r.start()
	var volumes []volume
	for i := range 4 {
		// Each owner needs a mount of the share to itself.
		volumes = append(volumes, n.create(volume{name: fmt.Sprint("v", i), params: settings{"uid": fmt.Sprint(1000 + i)}}))
	}
	for range 2 {
		require.NoError(r, errors.Join(together(len(volumes), func(i int) error {
			m := n.claim(volumes[i])
			return errors.Join(m.attach(), m.touch(), m.detach())
		})...))
	}
	_, options := n.mount(volumes[0]).options()
	require.Contains(r, options, "closetimeo=0")
	require.NotContains(r, r.command("", "dmesg"), "still in use")
}

func (smbServer) OtherPluginsVolumesAndFilesWorkUnchanged(r *rig) {
	r.write(filepath.Join(r.root, "old", "rows"), "rows")
	r.named = nil
	source := r.keys["source"]
	n := r.start()
	inFlags := "username=lab,password=" + labPassword
	democratic := settings{"node_attach_driver": "smb", "provisioner_driver": "node-manual", "server": usualHost, "share": strings.TrimPrefix(source, "//"+usualHost+"/") + "/old"}
	for name, v := range map[string]volume{
		"csi-driver-smb":               {id: source[2:] + "#old##", context: r.keys.with("subdir", "old"), secrets: r.login},
		"csi-driver-smb, context lost": {id: source[2:] + "#old##", secrets: r.login},
		"csi-driver-smb, registered":   {id: "any", context: settings{"source": strings.ReplaceAll(source+"/old", "/", `\`)}, secrets: r.login, flags: []string{"dir_mode=0777", "file_mode=0777,noperm"}},
		"login in the mount flags":     {id: "any", context: settings{"source": source + "/old"}, flags: []string{inFlags}},
		"democratic-csi":               {id: "any", context: democratic, secrets: settings{"mount_flags": inFlags}},
	} {
		r.Log(name)
		v.name = name
		n.holds(v, "rows")
	}
}

func (kerberosSMB) ATicketCacheLogsIn(r *rig) {
	cache := filepath.Join(r.dir, "tickets")
	r.command(labPassword+"\n", "kinit", "-c", cache, "lab")
	r.store = r.at("nas.lab.test")
	// cifs.upcall needs cruid to be a user of the host.
	r.options = []string{"sec=krb5", "cruid=65534"}
	r.login = settings{"krb5cc_65534": base64.StdEncoding.EncodeToString([]byte(r.read(cache)))}
	r.named = nil
	n := r.start()
	v := n.fill(r.inline("db"), "rows")
	lab, err := user.Lookup("lab")
	require.NoError(r, err)
	require.Equal(r, lab.Uid, fmt.Sprint(r.stat(filepath.Join(r.dataDir("rows"), "rows")).Uid))
	n.delete(v)
}
