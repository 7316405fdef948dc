package volume_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/volume"
)

func TestALockHoldsBackOnlyItsOwnNameAndOnlyWhileTheCallerWaits(t *testing.T) {
	var locks volume.Locks
	unlock, err := locks.Lock(t.Context(), "a")
	require.NoError(t, err)
	over, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = locks.Lock(over, "a")
	require.ErrorIs(t, err, context.Canceled)
	_, err = locks.Lock(over, "b")
	require.NoError(t, err)

	go unlock()
	_, err = locks.Lock(t.Context(), "a")
	require.NoError(t, err)
}
