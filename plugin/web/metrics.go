package web

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"

	"github.com/pannier-csi/pannier/plugin/volume"
)

func (s *Server) metrics(w http.ResponseWriter, _ *http.Request, detailed bool) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(s.Calls.count, s.Calls.seconds, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	families, err := registry.Gather()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", string(expfmt.NewFormat(expfmt.TypeTextPlain)))
	out := bufio.NewWriter(w)
	defer func() { _ = out.Flush() }() // a write fails only when the caller has gone
	for _, family := range families {
		_, _ = expfmt.MetricFamilyToText(out, family)
	}
	s.pluginMetrics(out, detailed)
	if detailed {
		s.volumeMetrics(out)
	}
}

func (s *Server) pluginMetrics(out io.Writer, detailed bool) {
	i := s.Identity
	gauge(out, "info", "Which plugin this is.")(1,
		"plugin_id", i.PluginID, "backend", i.Backend, "mode", i.Mode, "node", i.Node, "version", i.Version)
	gauge(out, "config_rejected", "1 if the last reload was rejected.")(flag(s.Rejected() != nil))
	gauge(out, "mounts", "Volume mounts on this node.")(int64(len(s.Inspector.Mounts())))
	gauge(out, "copies", "Snapshots, restores and clones that are running.")(int64(len(s.Inspector.Copies())))

	stores := visible(s.Inspector.Health(), detailed)
	perStore := func(name, help string, value func(volume.Health) (int64, bool)) {
		write := gauge(out, name, help)
		for _, store := range stores {
			if n, known := value(store); known {
				write(n, "store", store.Store)
			}
		}
	}
	perStore("store_state", "0 for passing, 1 for warning, 2 for critical.",
		func(h volume.Health) (int64, bool) { return int64(severity[h.State]), true })
	perStore("store_size_bytes", "The size of the store's file system.",
		func(h volume.Health) (int64, bool) { return h.Bytes, h.Bytes > 0 })
	perStore("store_free_bytes", "The room left in the store's file system.",
		func(h volume.Health) (int64, bool) { return h.Free, h.Bytes > 0 })
}

func (s *Server) volumeMetrics(out io.Writer) {
	stores := s.survey.stores()
	perVolume := func(name, help string, needsUsage bool, value func(*measured, *Usage) int64) {
		write := gauge(out, name, help)
		for _, store := range stores {
			for _, m := range s.survey.results(store) {
				if usage := m.usage.Load(); usage != nil || !needsUsage {
					write(value(m, usage), "store", store, "volume", m.name)
				}
			}
		}
	}
	perVolume("volume_size_bytes", "The size that the volume was given, or 0.", false,
		func(m *measured, _ *Usage) int64 { return m.capacity })
	perVolume("volume_size_enforced", "1 if a quota holds the volume to its size.", false,
		func(m *measured, _ *Usage) int64 { return flag(m.enforced) })
	perVolume("volume_used_bytes", "What the volume's files took when last measured.", true,
		func(_ *measured, u *Usage) int64 { return u.Bytes })
	perVolume("volume_files", "How many files the volume had when last measured.", true,
		func(_ *measured, u *Usage) int64 { return u.Files })
	perVolume("volume_measured_timestamp_seconds", "When the volume was last measured.", true,
		func(_ *measured, u *Usage) int64 { return u.Measured.Unix() })
}

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// gauge starts a family and returns the writer of its samples. A registry would hold every sample in memory at once,
// at about a kilobyte each, and there are five for each volume.
func gauge(out io.Writer, name, help string) func(value int64, labelsAndValues ...string) {
	_, _ = fmt.Fprintf(out, "# HELP pannier_%s %s\n# TYPE pannier_%[1]s gauge\n", name, help)
	var line []byte
	return func(value int64, labelsAndValues ...string) {
		line = append(append(line[:0], "pannier_"...), name...)
		separator := byte('{')
		for i := 0; i < len(labelsAndValues); i += 2 {
			line = append(append(append(line, separator), labelsAndValues[i]...), `="`...)
			line = append(append(line, labelEscaper.Replace(strings.ToValidUTF8(labelsAndValues[i+1], "?"))...), '"')
			separator = ','
		}
		if len(labelsAndValues) > 0 {
			line = append(line, '}')
		}
		line = fmt.Appendf(line, " %d\n", value)
		_, _ = out.Write(line)
	}
}

func flag(set bool) int64 {
	if set {
		return 1
	}
	return 0
}
