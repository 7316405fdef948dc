package kubevirt

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/pannier-csi/pannier/plugin/backend/kubevirt/kubeapi"
	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/volume"
)

// The labels and annotations that Pannier adds.
const (
	labelKey   = "pannier.csi/key"
	labelTrash = "pannier.csi/trash"
	noteOrigin = "pannier.csi/origin"
	noteState  = "pannier.csi/state"
)

// origin is what a volume or snapshot was made as. It never changes, and kubevirt-csi-driver's objects have none.
type origin struct {
	Name       string        `json:"name"`
	Generation string        `json:"generation,omitempty"`
	Size       int64         `json:"size"`
	Parameters config.Values `json:"parameters,omitempty"`
	// Own are those of the parameters that did not come from the store, whose config may change before a create is repeated.
	Own config.Values `json:"own,omitempty"`
	// Source is the ID of what it was copied from.
	Source string `json:"source,omitempty"`
	// Raw is that of the source, when it was copied.
	Raw bool `json:"raw,omitempty"`
	// Least is what a DataVolume must ask for to hold a snapshot, and Class and Mode are those of the snapshot's disk.
	Least int64  `json:"least,omitempty"`
	Class string `json:"class,omitempty"`
	Mode  string `json:"mode,omitempty"`
}

// state is what changes. It is written only over the version that was read, so that controllers need no lock.
type state struct {
	// Raw says that a task has had the device itself, so that even zeros on it are data.
	Raw   bool            `json:"raw,omitempty"`
	Holds map[string]hold `json:"holds,omitempty"` // by VM
	Trash *trashed        `json:"trash,omitempty"`
}

// record is what volumes and snapshots have in common.
type record struct {
	noun   string
	path   string
	meta   kubeapi.Meta
	origin origin
	// A volume's state is on its claim, which kubevirt-csi-driver's Role lets a controller patch. Until CDI has made
	// the claim there is no version.
	statePath, version string
	state              state
}

func (r *record) base() *record { return r }

// thing is a volume or a snapshot.
type thing interface{ base() *record }

func (r *record) String() string { return fmt.Sprintf("%s %q", r.noun, r.id()) }

func (r *record) id() string { return strings.TrimSuffix(r.meta.Name+":"+r.origin.Generation, ":") }

func (r *record) name() string { return cmp.Or(r.origin.Name, r.meta.Name) }

func (r *record) live() bool { return r.meta.Deleted.IsZero() && r.state.Trash == nil }

func (r *record) read(holder kubeapi.Meta) error {
	r.version = holder.ResourceVersion
	return errors.Join(decodeNote(r.meta, noteOrigin, &r.origin), decodeNote(holder, noteState, &r.state))
}

func decodeNote[T any](meta kubeapi.Meta, name string, into *T) error {
	if text, ok := meta.Annotations[name]; ok && json.Unmarshal([]byte(text), into) != nil {
		return volume.Refused.Errorf("the annotation %s of %q is damaged; put back what it was, or remove it", name, meta.Name)
	}
	return nil
}

// save writes the state. It fails with a conflict if anything has changed the object since it was read.
func (in infra) save(ctx context.Context, r *record) error {
	text, err := json.Marshal(r.state)
	if err != nil {
		return err
	}
	var patch struct {
		Metadata struct {
			Version     string             `json:"resourceVersion"`
			Labels      map[string]*string `json:"labels"`
			Annotations map[string]string  `json:"annotations"`
		} `json:"metadata"`
	}
	m := &patch.Metadata
	m.Version, m.Labels, m.Annotations = r.version, map[string]*string{labelTrash: nil}, map[string]string{noteState: string(text)}
	if r.state.Trash != nil {
		m.Labels[labelTrash] = new("true")
	}
	return kubeapi.Send(ctx, in.api, http.MethodPatch, r.statePath, patch)
}

// splitID returns the object that an ID names, and its generation if the ID has one.
func splitID(noun, id string) (name, generation string, err error) {
	if volume.Ours(id) {
		return "", "", volume.Refused.Errorf("%s %.200q belongs to another of Pannier's back ends; give it that plugin's ID, or deregister it here", noun, id)
	}
	if name, generation, _ = strings.Cut(id, ":"); !isName(name) {
		return "", "", missing(noun, id)
	}
	return name, generation, nil
}

func missing(noun, id string) error {
	return volume.NotFound.Errorf("%s %.200q does not exist; check the ID, or look for it with `pannier trash list`", noun, id)
}

// family is how to find and make the things of one kind.
type family[T thing] struct {
	noun, prefix string
	// load returns the one of that object name, whether it is ours or not, or fails with NotFound.
	load func(ctx context.Context, name string) (T, error)
	// list returns ours that also have these labels.
	list func(ctx context.Context, labels string) ([]T, error)
	ours func(kubeapi.Meta) bool
}

// find returns the thing of that ID, even from the trash.
func (f family[T]) find(ctx context.Context, id string) (none T, err error) {
	name, generation, err := splitID(f.noun, id)
	if err != nil {
		return none, err
	}
	found, err := f.load(ctx, name)
	switch {
	case errors.Is(err, volume.NotFound):
		return none, missing(f.noun, id)
	case err != nil:
		return none, err
	case generation != "" && generation != found.base().origin.Generation:
		return none, missing(f.noun, id)
	case !f.ours(found.base().meta):
		return none, volume.Refused.Errorf("%s %q lacks this cluster's labels or name prefix, so Pannier leaves it alone; deregister it, or check %s and %s",
			f.noun, id, KeyLabels.Name, KeyPrefix.Name)
	}
	return found, nil
}

// open is find for a thing that has not been deleted.
func (f family[T]) open(ctx context.Context, id string) (none T, err error) {
	found, err := f.find(ctx, id)
	if err == nil && !found.base().live() {
		return none, missing(f.noun, id)
	}
	return found, err
}

var uuidPattern = lazyPattern(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// generated reports whether Kubernetes made the name, which is then unique and fit for an object as it is.
func (f family[T]) generated(name string) bool {
	uuid, ok := strings.CutPrefix(name, f.prefix+"-")
	return ok && uuidPattern().MatchString(uuid)
}

// objectName is the name of the nth thing so named, since earlier ones may lie in the trash.
func (f family[T]) objectName(name string, n int) string {
	if f.generated(name) && n == 0 {
		return name
	}
	digest := volume.Digest(name)
	start, end := f.prefix+"-"+strings.TrimSuffix(volume.Key(name), digest), "-"+digest+"-"+strconv.Itoa(n)
	return strings.TrimRight(start[:min(len(start), maxLabel-len(end))], "-") + end
}

// namesakes returns all that were made under a name, deleted or not.
func (f family[T]) namesakes(ctx context.Context, name string) ([]T, error) {
	all, err := f.list(ctx, labelKey+"="+volume.Key(name))
	if !f.generated(name) || err != nil && !errors.Is(err, volume.Denied) {
		return all, err
	}
	// kubevirt-csi-driver may have made it, and its Role allows no listing.
	first, err := f.find(ctx, name)
	if errors.Is(err, volume.NotFound) {
		return all, nil
	}
	return append(all, first), err
}

var errNameTaken = errors.New("the object's name is taken")

// ensure returns the live thing of a name, and has create make it if there is none. Controllers that race choose the
// same object name, so that the server picks the winner.
func (f family[T]) ensure(ctx context.Context, name string, create func(objectName string) (T, error)) (found T, err error) {
	for n := 0; ; n++ {
		all, err := f.namesakes(ctx, name)
		if err != nil {
			return found, err
		}
		if live := slices.DeleteFunc(slices.Clone(all), func(t T) bool { return !t.base().live() }); len(live) > 0 {
			return slices.MaxFunc(live, func(a, b T) int { // an older one has been restored from the trash
				return cmp.Or(a.base().meta.Created.Compare(b.base().meta.Created), strings.Compare(a.base().meta.Name, b.base().meta.Name))
			}), nil
		}
		for slices.ContainsFunc(all, func(t T) bool { return t.base().meta.Name == f.objectName(name, n) }) {
			n++
		}
		found, err = create(f.objectName(name, n))
		if !errors.Is(err, errNameTaken) && kubeapi.Code(err) != http.StatusConflict {
			return found, err
		}
	}
}

// newMeta is the metadata of a new volume or snapshot.
func (in infra) newMeta(objectName string, o origin) (kubeapi.Meta, error) {
	if o.Name != objectName {
		o.Generation = volume.Token()
	}
	text, err := json.Marshal(o)
	meta := kubeapi.Meta{Name: objectName, Labels: in.labels(), Annotations: map[string]string{noteOrigin: string(text)}}
	meta.Labels[labelKey] = volume.Key(o.Name)
	return meta, err
}

func (in infra) selecting(labels string) string {
	return strings.TrimSuffix(in.selector+","+labels, ",")
}

const (
	pageSize    = 1000
	tokenPrefix = "after:"
)

// onePage returns the live ones that follow a token.
func onePage[T thing](all []T, page volume.Page) (some []T, next string, err error) {
	after, ours := strings.CutPrefix(page.Token, tokenPrefix)
	if page.Token != "" && (!ours || !isName(after)) {
		return nil, "", volume.BadToken.Errorf("the token %.80q is not one that a listing gave; start again without one", page.Token)
	}
	all = slices.DeleteFunc(all, func(t T) bool { return !t.base().live() || t.base().meta.Name <= after })
	slices.SortFunc(all, func(a, b T) int { return strings.Compare(a.base().meta.Name, b.base().meta.Name) })
	if limit := min(cmp.Or(page.Limit, pageSize), pageSize); len(all) > limit {
		return all[:limit], tokenPrefix + all[limit-1].base().meta.Name, nil
	}
	return all, "", nil
}
