package conformance

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"
)

// trashHolds returns the path whose type settles the fate of the one item in the trash.
func (r *rig) trashHolds() string {
	items := r.glob(r.base, "trash", "*.volume.*")
	require.Len(r, items, 1)
	return filepath.Join(items[0], "holds")
}

func (beegfsStore) ARestoreAndAPurgeEachStopTheOtherFromTheirFirstStep(r *rig) {
	n := r.start()
	v := n.fill(volume{name: "db"}, "rows")
	n.delete(v)
	require.NoError(r, os.Mkdir(r.trashHolds(), 0o700))
	_, err := n.tryCLI("trash", "purge", "db")
	require.ErrorContains(r, err, "is being restored")
	n.cli("trash", "restore", "db")
	r.eventually(func() error { return n.validate(v) })
	n.holds(v, "rows")

	n.delete(v)
	r.write(r.trashHolds(), "")
	_, err = n.tryCLI("trash", "restore", "db")
	require.ErrorContains(r, err, "is leaving the trash")
	n.cli("trash", "purge", "db")
	require.Empty(r, n.trash())
	r.awaitReclaim("rows")
}

func (beegfsStore) OfARestoreAndAPurgeThatRaceOnlyOneWins(r *rig) {
	restorer, purger := r.start(), r.start()
	for round := range r.count(6, 3) {
		name := fmt.Sprint("v", round)
		v := restorer.fill(volume{name: name}, name)
		restorer.delete(v)
		purge := background(func() error {
			_, err := purger.tryCLI("trash", "purge", v.id)
			return err
		})
		_, restoring := restorer.tryCLI("trash", "restore", v.id)
		if purging := purge(); restoring == nil {
			restorer.holds(v, name)
		} else {
			require.NoError(r, purging)
			r.awaitReclaim(name)
		}
		require.Empty(r, r.glob(r.base, "trash", "*"))
	}
}
