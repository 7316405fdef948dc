package layout

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// Meta is meta.json, the record of a volume or a snapshot.
type Meta struct {
	ID       string          `json:"id"`
	Name     string          `json:"name"`
	Created  time.Time       `json:"created"`
	Capacity int64           `json:"capacity,omitempty"`
	Access   []volume.Access `json:"access,omitempty"`
	// Parameters are the volume's own, and Settings those of its store as they were at the time.
	Parameters config.Values `json:"parameters,omitempty"`
	Settings   config.Values `json:"settings,omitempty"`
	Source     string        `json:"source,omitempty"`
	Project    uint32        `json:"project,omitempty"`
	// Unenforced says that the project has a limit which the servers let writes pass.
	Unenforced bool   `json:"unenforced,omitempty"`
	Zone       string `json:"zone,omitempty"`
}

// ReadMeta reads a record. In place of a damaged one it returns the strictest terms, so that the data can be mounted.
func ReadMeta(id volume.ID, data []byte) (m Meta, damaged bool) {
	if json.Unmarshal(data, &m) != nil || m.ID == "" {
		return Meta{ID: id.String(), Name: id.Key, Settings: config.Values{KeyOnDelete.Name: string(Retain)}}, true
	}
	return m, false
}

// Values returns the volume's parameters over its store's settings.
func (m Meta) Values() config.Values { return m.Parameters.Over(m.Settings) }

// Allows reports whether the volume was created for this access.
func (m Meta) Allows(access volume.Access) bool {
	if access == volume.MultiNodeMultiWriter {
		return slices.Contains(m.Access, access)
	}
	return !access.Writes() || len(m.Access) == 0 || slices.ContainsFunc(m.Access, volume.Access.Writes)
}

// WriterKind takes the stricter of what a job asks for and what the volume was created for. Nomad checks neither.
func (m Meta) WriterKind(access volume.Access, context config.Values) (HoldKind, error) {
	switch widened := context.Bool(KeyMultiWriter); {
	case !widened && !m.Allows(volume.SingleNodeWriter):
		return "", volume.Refused.Errorf(`volume "%s" was created for reading only; mount it read-only, or allow writing with multiWriter = "true" in its context`, m.Name)
	case access == volume.MultiNodeMultiWriter && (widened || m.Allows(access)):
		return Writing, nil
	}
	return WritingOnly, nil
}
