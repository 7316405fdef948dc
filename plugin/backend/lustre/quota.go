package lustre

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	// The usual range leaves alone the low numbers, which administrators count up from.
	firstProject = 1 << 24
	lastProject  = 1<<31 - 1
	// highestProject is one below the number that the kernel refuses.
	highestProject = 1<<32 - 2
	// contests is how often a number is tried while another controller may be trying it too.
	contests = 8
)

// projects hands out the project numbers of a range. Lustre has no allocator, and other stores and controllers share
// the numbers. So a claim is an empty file in the project, beside the volume's record: whoever makes one and then
// finds it to be the project's only file has won, since of two claimants at least one sees the other's.
type projects struct {
	fileSystem  string
	first, last uint32
	tries       int
	// fixed says that the user chose the one number.
	fixed bool
	// mayAdopt lets an empty registered folder be put in that project, if it has no files elsewhere.
	mayAdopt bool
}

func projectsOf(values config.Values, from source) (projects, error) {
	from.folder = ""
	p := projects{fileSystem: from.String(), tries: 1 + values.Number(keyProjectTries), fixed: values.Has(keyProject)}
	p.mayAdopt = values.Bool(keyCreateStaticDir)
	first, last := values.Number(keyFirstProject), values.Number(keyLastProject)
	switch {
	case p.fixed:
		first, last = values.Number(keyProject), values.Number(keyProject)
	case first < 0 && last >= 0 && last < firstProject:
		first = 1
	case first < 0:
		first = firstProject
	}
	if last < 0 {
		if last = lastProject; first > lastProject {
			last = highestProject
		}
	}
	if p.first, p.last = uint32(first), uint32(min(last, highestProject)); p.first > p.last {
		return p, fmt.Errorf("key %q is above %s; swap them", keyFirstProject.Name, keyLastProject.Name)
	}
	return p, nil
}

func claimOf(project uint32) string { return fmt.Sprint("project.", project) }

// Pick returns 0 if the servers keep no account of projects.
func (p projects) Pick(home tree.Dir) (uint32, error) {
	count := uint64(p.last-p.first) + 1
	start := rand.Uint64N(count)
	tries := min(uint64(p.tries), count)
	for i := range tries {
		project := p.first + uint32((start+i)%count)
		switch won, err := p.claim(home, project); {
		case won:
			return project, nil
		case unaccounted(err):
			return 0, nil
		case err != nil:
			return 0, explainQuota(err)
		}
	}
	if p.fixed {
		return 0, volume.Refused.Errorf(`key "projectId": project %d has files or a limit already, perhaps those of a volume in the trash; `+
			"choose another, or free it (`pannier trash purge`, `lfs setquota -p %[1]d --delete`)", p.first)
	}
	return 0, volume.Full.Errorf("%d project IDs between %d and %d were tried, and all are in use; "+
		"widen minProjectId and maxProjectId, raise generateProjectIdRetries, or free some with `pannier trash purge`", tries, p.first, p.last)
}

func unaccounted(err error) bool {
	return errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.ESRCH)
}

func (p projects) claim(home tree.Dir, project uint32) (bool, error) {
	for range contests {
		q, err := quotaOf(home, project)
		// The space of removed files is given back some seconds late, which is no reason to refuse a chosen number.
		if err != nil || q.limited() || q.Files > 1 || q.Bytes > 0 && q.Files == 0 && !p.fixed {
			return false, err
		}
		if q.Files == 0 {
			if q, err = announce(home, project); err == nil && q.Files == 1 && !q.limited() {
				return true, nil
			}
			if removal := home.Unlink(claimOf(project)); err != nil || removal != nil {
				return false, cmp.Or(err, removal)
			}
		}
		time.Sleep(rand.N(50 * time.Millisecond)) // both claimants may have given way
	}
	return false, nil
}

// announce makes the claim, and returns the project's account with the claim in it. A folder would not do: one that
// is striped over several metadata servers counts once for each.
func announce(home tree.Dir, project uint32) (quotaRequest, error) {
	if err := home.Mknod(claimOf(project)); err != nil {
		return quotaRequest{}, err
	}
	claim, err := home.OpenFile(claimOf(project), unix.O_RDONLY, 0)
	if err != nil {
		return quotaRequest{}, err
	}
	defer claim.Close()
	if err := assign(claim, project, 0); err != nil {
		return quotaRequest{}, err
	}
	// A server on ZFS counts a file only once it is on disk.
	if err := claim.Sync(); err != nil {
		return quotaRequest{}, err
	}
	return quotaOf(home, project)
}

func quotaOf(dir tree.Dir, project uint32) (quotaRequest, error) {
	q := quotaRequest{Command: getQuota, Type: projectType, ID: project}
	err := control(dir, quotaControl, &q)
	return q, err
}

func (q quotaRequest) limited() bool {
	return q.HardKiB|q.SoftKiB != 0 && q.KiBTime&usesDefault == 0 || q.HardFiles|q.SoftFiles != 0 && q.FilesTime&usesDefault == 0
}

func (projects) Assign(dir tree.Dir, project uint32) error {
	return explainQuota(assignFolder(dir, project))
}

func assignFolder(dir tree.Dir, project uint32) error {
	f, err := dir.OpenFile(".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	return assign(f, project, inheritProject)
}

func assign(f *os.File, project, flags uint32) error {
	var attrs attributes
	if err := controlFile(f, getAttributes, &attrs); err != nil {
		return err
	}
	attrs.Project, attrs.Flags = project, attrs.Flags|flags
	return controlFile(f, setAttributes, &attrs)
}

// Limit sets the hard limit alone, because df would show a soft one in its place.
func (projects) Limit(home tree.Dir, project uint32, bytes int64) error {
	if bytes == 0 {
		return explainQuota(release(home, project))
	}
	return explainQuota(setLimit(home, project, (uint64(bytes)+1023)/1024))
}

func setLimit(dir tree.Dir, project uint32, kibibytes uint64) error {
	return control(dir, quotaControl, &quotaRequest{Command: setQuota, Type: projectType, ID: project, HardKiB: kibibytes, Valid: blockLimits})
}

// release gives up the claim last. Once that is gone the number may be another volume's, and is left alone.
func release(home tree.Dir, project uint32) error {
	if _, err := home.Stat(claimOf(project)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// Before 2.15 there is no such command, and clients and servers each refuse it with another error.
	if control(home, quotaControl, &quotaRequest{Command: deleteQuota, Type: projectType, ID: project}) != nil {
		if err := setLimit(home, project, 0); err != nil {
			return err
		}
	}
	return home.Unlink(claimOf(project))
}

// Usage leaves the claim out of the count of files.
func (projects) Usage(home tree.Dir, project uint32) (volume.Usage, error) {
	q, err := quotaOf(home, project)
	return volume.Usage{Bytes: int64(q.Bytes), Files: max(int64(q.Files)-1, 0)}, explainQuota(err)
}

// adopt checks the project that a registered folder is said to have. Its files are not Pannier's to move into one.
func (p projects) adopt(data tree.Dir) error {
	if !p.fixed {
		return nil
	}
	var attrs attributes
	if err := control(data, getAttributes, &attrs); err != nil || attrs.Project == p.first {
		return explainQuota(err)
	}
	names, err := data.Names()
	if err != nil {
		return err
	}
	if attrs.Project == 0 && len(names) == 0 && p.mayAdopt {
		q, err := quotaOf(data, p.first)
		if err != nil {
			return explainQuota(err)
		}
		if q.Files == 0 {
			return p.Assign(data, p.first)
		}
	}
	return volume.Refused.Errorf(`key "projectId": the folder is in project %d, not %d; run `+"`lfs project -p %[2]d -s -r`"+` on it, or remove the key`, attrs.Project, p.first)
}

func explainQuota(err error) error {
	switch {
	case err == nil:
		return nil
	case unaccounted(err):
		return volume.Unsupported.Errorf("the servers keep no account of projects; turn on the `project` feature of their targets")
	case errors.Is(err, unix.EPERM):
		return volume.Refused.Errorf("the servers do not let this node set project quotas; run the controller as root on a node whose nodemap has the admin property, " +
			"or leave capacity_min out to go without a quota")
	}
	return fmt.Errorf("project quota: %w", err)
}

// askedBy returns the key that fixes the project, if one does.
func (p projects) askedBy() *config.Key {
	if p.fixed {
		return keyProject
	}
	return nil
}
