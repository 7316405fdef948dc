package conformance

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

const nobody = 65534

func (everyStore) ReadOnlyIsReadOnlyBesideAWriter(r *rig) {
	n := r.start()
	v := n.create(volume{name: "db"})
	claimed := v.flagged("rw")
	claimed.readOnly = true
	var readers []*mount
	for _, reader := range []volume{claimed, v.as(singleReader).flagged("rw"), v.as(manyReaders), v.flagged("ro"), v.flagged("noatime,ro", "rw")} {
		readers = append(readers, n.mount(reader))
	}
	n.mount(v).write("rows", "rows")
	for i, m := range readers {
		require.Equal(r, "rows", m.read("rows"))
		require.ErrorIs(r, m.touch(), unix.EROFS, "reader %d", i)
		require.ErrorIs(r, os.Remove(m.path("rows")), unix.EROFS, "reader %d", i)
	}
}

func (hostFolder) ReadOnlyHoldsFromTheFirstInstant(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	for range 30 {
		m := n.claim(v.as(singleReader))
		attached := make(chan error, 1)
		go func() { attached <- m.attach() }()
		for done := false; !done; {
			done = len(attached) > 0
			file, err := os.OpenFile(m.path("rows"), os.O_WRONLY, 0)
			require.Nil(r, file, "the volume was writable for a moment")
			if done {
				require.NoError(r, <-attached)
				require.ErrorIs(r, err, unix.EROFS)
			}
		}
		m.unmount()
	}
}

func (everyStore) EachMountGetsItsOwnFlags(r *rig) {
	n := r.start()
	v := n.create(volume{name: "db"})
	special, plain := n.mount(v.flagged("noexec,noatime", "suid")), n.mount(v)
	flags, _ := special.options()
	require.ElementsMatch(r, []string{"rw", "nodev", "noexec", "noatime"}, flags)
	flags, _ = plain.options()
	require.ElementsMatch(r, []string{"rw", "nosuid", "nodev", "relatime"}, flags)

	plain.v.readOnly = true
	r.refused(plain.publish(), codes.AlreadyExists)
	require.NoError(r, plain.touch())
}

func (everyStore) AnyUserCanWriteToANewVolume(r *rig) {
	n := r.start()
	m := n.mount(n.create(volume{name: "db"}))
	require.NoError(r, asUser(nobody, nobody, func() error {
		if err := os.Mkdir(m.path("dir"), 0o755); err != nil {
			return err
		}
		return os.WriteFile(m.path("dir/rows"), []byte("rows"), 0o644)
	}))
}

func (everyStore) OwnerAndModeAreAsAsked(r *rig) {
	owned := r.addStore("owned")
	owned.keys = owned.keys.with("uid", "1000", "gid", "2000")
	n := r.start()
	for i, c := range []struct {
		params settings
		mode   uint32
	}{
		{settings{"uid": "1000", "gid": "2000"}, 0o770},
		{settings{"UID": "1000", "Gid": "2000", "mountPermissions": "750"}, 0o750},
		{settings{"store": "owned", "mode": "0700"}, 0o700},
	} {
		v := n.create(volume{name: fmt.Sprint("v", i), params: c.params})
		v.context = nil
		m := n.mount(v)
		stat := r.stat(m.target)
		require.Equal(r, []uint32{1000, 2000, c.mode}, []uint32{stat.Uid, stat.Gid, stat.Mode & 0o7777})
		require.NoError(r, asUser(1000, 2000, m.touch))
		require.ErrorIs(r, asUser(nobody, nobody, m.touch), fs.ErrPermission)
	}
}

func (posixStore) TheServersOtherUsersCannotReachAVolume(r *rig) {
	open := r.addStore("open")
	open.keys = open.keys.with("browsable", "true")
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	n.snapshot(v, "monday")
	n.delete(n.create(volume{name: "clone", cloneOf: v.id}))
	n.fill(volume{name: "public", params: settings{"store": "open"}}, "notes")

	peek := func(path string) error {
		return asUser(nobody, nobody, func() error { _, err := os.ReadFile(path); return err })
	}
	private := r.copies("rows")
	require.Len(r, private, 3)
	for _, path := range private {
		require.ErrorIs(r, peek(path), fs.ErrPermission)
	}
	public := r.glob(open.base, "volumes/*/*/data/notes")
	require.Len(r, public, 1)
	require.NoError(r, peek(public[0]))
}

func (everyStore) NamesThatLookAlikeOrHostileGetVolumesOfTheirOwn(r *rig) {
	n := r.start()
	long := strings.Repeat("n", 127)
	names := []string{"db-0", "DB-0", "db[0]", "db[1]", "DB_0", "Db 0", "../../up", "..", r.root, `a\b:c*?#,"`, "\u00e9", "e\u0301", long + "1", long + "2"}
	for i, name := range names {
		v := n.create(volume{name: name})
		if i < r.count(len(names), 2) {
			m := n.mount(v)
			require.Empty(r, r.names(m.target), name)
			m.write("mine", name)
		}
	}
	require.Len(r, r.glob(r.base, "volumes/*/*/data"), len(names))
	require.NoDirExists(r, filepath.Join(r.base, "..", "up"))
	require.Len(r, n.volumes(), len(names))
}

func (everyStore) ANameUsedAgainIsANewVolume(r *rig) {
	n := r.start()
	old := n.fill(volume{name: "db"}, "old")
	n.delete(old)
	successor := n.fill(volume{name: "db"}, "new")
	require.NotEqual(r, old.id, successor.id)
	n.delete(old)
	r.refused(n.mountError(old), codes.NotFound)
	n.holds(successor, "new")
}

func (everyStore) AVolumeBelongsToOneNamespace(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db", namespace: "prod"}, "rows")
	n.restart()
	stranger := v
	stranger.namespace = "dev"
	r.refused(n.mountError(stranger), codes.FailedPrecondition, "prod", "dev")
	stranger.context = settings{"anyNamespace": "true"}
	n.holds(stranger, "rows")
	n.holds(v, "rows")
}

func (hostFolder) APathHoldsOneVolume(r *rig) {
	n := r.start()
	first := n.mount(n.fill(volume{name: "first"}, "rows"))
	second := n.claim(n.create(volume{name: "second"}))
	intruder := *first
	intruder.v = second.v
	r.refused(intruder.stage(), codes.AlreadyExists)
	require.NoError(r, second.stage())
	intruder.staging = second.staging
	r.refused(intruder.publish(), codes.AlreadyExists)
	require.Equal(r, "rows", first.read("rows"))
}

func (everyStore) AStoresNewOwnerLeavesOldVolumesAlone(r *rig) {
	n := r.start()
	v := n.create(volume{name: "db"})
	r.keys = r.keys.with("uid", "1000")
	n.writeConfig()
	n.restart()
	stat := r.stat(n.mount(v).target)
	require.Equal(r, []uint32{0, 0o777}, []uint32{stat.Uid, stat.Mode & 0o7777})
}
