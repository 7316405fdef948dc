package web

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// These tests run on synctest's clock, so their hours take no time and their rates are exact.

func startSurvey(ctx context.Context, stores ...*fakeStore) *survey {
	s := newSurvey(&fakeDriver{stores: stores}, NewCalls(), hclog.NewNullLogger())
	go s.run(ctx)
	return s
}

func filesOf(s *survey, store, name string) int64 {
	if m := s.results(store).find(fmt.Sprintf("%q %q", store, name)); m != nil && m.usage.Load() != nil {
		return m.usage.Load().Files
	}
	return -1
}

func TestAWalkOfASharedStoreKeepsToItsRateAndThenRests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nas := newStore("nas", true, map[string]int64{"big": 300_000})
		s := startSurvey(t.Context(), nas)
		time.Sleep(100 * time.Second)
		require.InDelta(t, 500*99, nas.visits.Load(), 2*batch)
		time.Sleep(90 * time.Minute)
		require.EqualValues(t, 300_000, filesOf(s, "nas", "big"))
		require.EqualValues(t, 300_000, nas.visits.Load(), "ten minutes of walking earn ninety of rest")
		time.Sleep(time.Hour)
		require.EqualValues(t, 600_000, nas.visits.Load())
	})
}

func TestOnePluginMeasuresASharedStoreAndAnotherTakesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nas := newStore("nas", true, map[string]int64{"db": 7})
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		first := startSurvey(ctx, nas)
		time.Sleep(2 * time.Second)
		second := startSurvey(t.Context(), nas)
		time.Sleep(10 * time.Minute)
		require.Equal(t, []string{"nas"}, first.stores())
		require.Empty(t, second.stores())
		require.LessOrEqual(t, nas.listings.Load(), int64(11))

		stop()
		time.Sleep(leaseTerm + renewEvery + 2*surveyTick)
		require.EqualValues(t, 7, filesOf(second, "nas", "db"))
	})
}

func TestMeasuringGivesWayToCallsAndCatchesUpAfterThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := newStore("disk", false, map[string]int64{"db": 1})
		s := startSurvey(t.Context(), disk)
		time.Sleep(5 * time.Second)
		disk.change(func() { disk.files["new"] = 20_000 })
		callFor := func(d time.Duration, method string) {
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
				s.calls.Observe(method, "OK", time.Millisecond)
			}
		}
		callFor(4*time.Minute, "NodePublishVolume")
		require.EqualValues(t, 1, disk.visits.Load())
		callFor(2*time.Minute, "NodePublishVolume")
		require.InDelta(t, 64*batch, disk.visits.Load(), 5*batch, "endless calls slow a walk but do not stop it")
		callFor(5*time.Second, "Probe")
		require.EqualValues(t, 20_000, filesOf(s, "disk", "new"))
	})
}

func TestANewVolumeIsMeasuredSoonAndADeletedOneIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := newStore("disk", false, map[string]int64{"old": 1})
		s := startSurvey(t.Context(), disk)
		time.Sleep(5 * time.Second)
		disk.change(func() { disk.files = map[string]int64{"new": 2} })
		s.calls.Observe("CreateVolume", "OK", time.Millisecond)
		time.Sleep(3 * time.Second)
		require.EqualValues(t, 2, filesOf(s, "disk", "new"))
		require.Len(t, s.results("disk"), 1)
	})
}

func TestADeadStoreIsAskedOnceAndHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hung, down := newStore("hung", false, nil), newStore("down", false, nil)
		hung.hang, down.health.State = make(chan struct{}), volume.Critical
		defer close(hung.hang)
		s := startSurvey(t.Context(), hung, down, newStore("disk", false, map[string]int64{"db": 3}))
		time.Sleep(time.Hour)
		require.EqualValues(t, 3, filesOf(s, "disk", "db"))
		require.EqualValues(t, 1, hung.listings.Load())
		require.Zero(t, down.listings.Load())
	})
}

func TestADamagedVolumeOrAFailedElectionLosesNoMeasurement(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nas := newStore("nas", true, map[string]int64{"damaged": 1, "sound": 7})
		s := startSurvey(t.Context(), nas)
		time.Sleep(10 * time.Second)
		nas.flaky.Store(true)
		for range 90 {
			require.EqualValues(t, 7, filesOf(s, "nas", "sound"))
			time.Sleep(time.Second)
		}
		require.False(t, nas.flaky.Load())
	})
}
