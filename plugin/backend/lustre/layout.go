package lustre

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/config"
	"github.com/pannier-csi/pannier/plugin/tree"
	"github.com/pannier-csi/pannier/plugin/volume"
)

const (
	// plain is the value of the key layout that asks for no progressive one.
	plain         = "plain"
	stripeUnit    = 64 << 10
	maxStripes    = 2000
	maxComponents = 32
	endOfFile     = math.MaxUint64
)

// component says how one range of each file is striped. A zero or empty field leaves the choice to the file system.
type component struct {
	end        uint64
	count      int
	size       uint64
	pool       string
	onMetadata bool
}

// striping is what new files inherit from a folder.
type striping struct {
	components  []component
	progressive bool
}

var (
	poolPattern = regexp.MustCompile(`^([a-zA-Z0-9_-]{1,8}\.)?([a-zA-Z0-9_-]{1,15})$`)
	sizePattern = regexp.MustCompile(`^([0-9]{1,19}) ?(?:([kmgtp])(?:i?b?))?$`)
	longOptions = map[string]string{"--component-end": "-E", "--comp-end": "-E", "--stripe-count": "-c", "--stripe-size": "-S", "--pool": "-p", "--layout": "-L"}
)

func parseCount(text string) (string, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < -1 || n > maxStripes {
		return "", fmt.Errorf("is not a stripe count; write a number up to %d, or -1 for all OSTs", maxStripes)
	}
	return strconv.Itoa(n), nil
}

// parseBytes reads a size as lfs does: every unit is binary.
func parseBytes(text string) (uint64, bool) {
	parts := sizePattern.FindStringSubmatch(strings.ToLower(text))
	if parts == nil {
		return 0, false
	}
	n, err := strconv.ParseUint(parts[1], 10, 63)
	shift := 0
	if parts[2] != "" {
		shift = 10 * (1 + strings.Index("kmgtp", parts[2]))
	}
	return n << shift, err == nil && n < 1<<(63-shift) && (n<<shift)%stripeUnit == 0
}

func parseSize(text string) (string, error) {
	n, ok := parseBytes(text)
	if !ok || n > math.MaxUint32 {
		return "", errors.New("is not a stripe size; write a multiple of 64K below 4G, such as 4M")
	}
	return strconv.FormatUint(n, 10), nil
}

// parsePool drops the file system's name, which `lfs pool_list` puts in front.
func parsePool(text string) (string, error) {
	parts := poolPattern.FindStringSubmatch(text)
	if parts == nil {
		return "", errors.New("is not a pool's name; use one that `lfs pool_list` shows")
	}
	return parts[2], nil
}

func parseProgressive(text string) (string, error) {
	if text = strings.Join(strings.Fields(text), " "); strings.EqualFold(text, plain) {
		return plain, nil
	}
	_, err := readComponents(text, component{})
	return text, err
}

// readComponents reads the options of `lfs setstripe`. As there, a component inherits from the one before.
func readComponents(text string, inherited component) ([]component, error) {
	var all []component
	for words := strings.Fields(text); len(words) > 0; words = words[1:] {
		option, value, joined := strings.Cut(words[0], "=")
		if short, long := longOptions[option]; long {
			option = short
		} else if len(words[0]) > 2 {
			option, value, joined = words[0][:2], words[0][2:], true
		}
		if !joined && len(words) > 1 {
			words = words[1:]
			value = words[0]
		}
		if option == "-E" {
			if len(all) > 0 && !all[len(all)-1].onMetadata {
				inherited = all[len(all)-1]
			}
			all = append(all, inherited)
		}
		if len(all) == 0 {
			break
		}
		if err := all[len(all)-1].set(option, value); err != nil {
			return nil, fmt.Errorf("has %.20q, whose value %w", option, err)
		}
	}
	return all, checkComponents(all)
}

func (c *component) set(option, value string) (err error) {
	switch option {
	case "-E":
		var ok bool
		if c.end, ok = parseBytes(value); value == "-1" || strings.EqualFold(value, "eof") {
			c.end = endOfFile
		} else if !ok {
			return errors.New("is not a component's end; write a multiple of 64K, or -1 for the end of the file")
		}
	case "-c":
		value, err = parseCount(value)
		c.count, _ = strconv.Atoi(value)
	case "-S":
		value, err = parseSize(value)
		c.size, _ = strconv.ParseUint(value, 10, 32)
	case "-p":
		c.pool, err = parsePool(value)
	case "-L":
		if c.onMetadata = value == "mdt"; !c.onMetadata && value != "raid0" {
			return errors.New("is not known; write mdt or raid0")
		}
	default:
		return errors.New("cannot be used; keep to -E, -c, -S, -p and -L")
	}
	return err
}

func checkComponents(all []component) error {
	if len(all) == 0 || len(all) > maxComponents || all[len(all)-1].end != endOfFile {
		return fmt.Errorf("is not up to %d components that each start with -E and reach the end of the file; write it as `-E 4M -c 1 -E -1 -c -1`", maxComponents)
	}
	var start uint64
	for i, c := range all {
		switch {
		case c.end <= start:
			return errors.New("has components whose ends do not rise; put them in order")
		case c.onMetadata && (i > 0 || c.end > 1<<30):
			return errors.New("has `-L mdt` on a later component, or on more than 1G; keep it to a small first one")
		case !c.onMetadata && c.size != 0 && c.end != endOfFile && c.end%c.size != 0:
			return errors.New("has a component that does not end on a multiple of its stripe size; change -E or -S")
		}
		start = c.end
	}
	return nil
}

// layoutOf returns no components if values ask for no layout.
func layoutOf(values config.Values) (striping, error) {
	whole := component{end: endOfFile, pool: values.Text(keyPool)}
	whole.count, _ = strconv.Atoi(values.Text(keyStripeCount))
	whole.size, _ = strconv.ParseUint(values.Text(keyStripeSize), 10, 32)
	switch text := values.Text(keyLayout); text {
	case "":
		return striping{}, nil
	case plain:
		return striping{components: []component{whole}}, nil
	default:
		components, err := readComponents(text, whole)
		if err != nil {
			return striping{}, fmt.Errorf("key %q, with stripeSize, %w", keyLayout.Name, err)
		}
		return striping{components, true}, nil
	}
}

// encode returns struct lov_user_md_v1, or with a pool lov_user_md_v3.
func (c component) encode() []byte {
	const plainMagic, poolMagic, onOSTs, onMDT, anyOST = 0x0bd10bd0, 0x0bd30bd0, 0x1, 0x100, 0xffff
	magic, pattern := uint32(plainMagic), uint32(onOSTs)
	if c.onMetadata {
		c, pattern = component{size: c.end}, onMDT
	}
	var pool []byte
	if c.pool != "" {
		magic, pool = poolMagic, make([]byte, 16)
		copy(pool, c.pool)
	}
	order := binary.NativeEndian
	data := append(order.AppendUint32(order.AppendUint32(nil, magic), pattern), make([]byte, 16)...)
	data = order.AppendUint16(order.AppendUint16(order.AppendUint32(data, uint32(c.size)), uint16(c.count)), anyOST)
	return append(data, pool...)
}

// encode returns the value of the layout attribute. A progressive one is struct lov_comp_md_v1.
func (l striping) encode() []byte {
	if !l.progressive {
		return l.components[0].encode()
	}
	const magic, headSize, entrySize = 0x0bd60bd0, 32, 48
	order := binary.NativeEndian
	data := make([]byte, headSize+entrySize*len(l.components))
	var start uint64
	for i, c := range l.components {
		entry, encoded := data[headSize+entrySize*i:], c.encode()
		order.PutUint64(entry[8:], start)
		order.PutUint64(entry[16:], c.end)
		order.PutUint32(entry[24:], uint32(len(data)))
		order.PutUint32(entry[28:], uint32(len(encoded)))
		data, start = append(data, encoded...), c.end //nolint:makezero // the components follow the table that data starts as
	}
	order.PutUint32(data, magic)
	order.PutUint32(data[4:], uint32(len(data)))
	order.PutUint16(data[14:], uint16(len(l.components)))
	return data
}

func applyLayout(_ context.Context, data tree.Dir, values config.Values) error {
	l, err := layoutOf(values)
	if err != nil || len(l.components) == 0 {
		return err
	}
	for _, c := range l.components {
		if err := checkPool(data, c.pool); err != nil {
			return err
		}
	}
	err = unix.Setxattr(fmt.Sprintf("/proc/self/fd/%d", data.FD()), layoutAttribute, l.encode(), 0)
	if errors.Is(err, unix.EINVAL) {
		return volume.Invalid.Errorf("the file system rejects the layout; try the same stripeCount, stripeSize, stripePool and layout with `lfs setstripe`")
	}
	return err
}

// checkPool asks the quota master, which knows every pool. The attribute takes any name, and then stripes over all OSTs.
func checkPool(dir tree.Dir, pool string) error {
	if pool == "" {
		return nil
	}
	q := quotaRequest{Command: getPoolTimes}
	copy(q.Pool[:], pool)
	switch err := control(dir, quotaControl, &q); {
	case errors.Is(err, unix.ENOENT):
		return volume.Invalid.Errorf("the file system has no pool %q; use one that `lfs pool_list` shows", pool)
	case err != nil:
		return fmt.Errorf("cannot check that the pool %q exists, which needs Lustre 2.14: %w", pool, err)
	}
	return nil
}

// privateAttributes are those in which Lustre keeps an inode's identity, place, project and state.
var privateAttributes = []string{"lov", "lma", "lmv", "dmv", "link", "fid", "som", "hsm", "version", "dataver", "projid", "pin", "inodefl", "lfsck_ns", "lfsck_bitmap", "dummy"}

func private(name string) bool {
	short, trusted := strings.CutPrefix(name, "trusted.")
	return trusted && slices.Contains(privateAttributes, short)
}
