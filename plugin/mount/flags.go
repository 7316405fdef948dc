package mount

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/pannier-csi/pannier/plugin/volume"
)

// Flags are the settings that each bind has for itself, as changes to the flags of the mount that it is made from.
type Flags struct{ set, clear uint64 }

// MaxFlags is the most text, in bytes, that a volume's mount flags may come to. The kernel takes one page.
const MaxFlags = 2048

// The kernel's MOUNT_ATTR values, spelled out because a Windows node reads the same flags.
const (
	attrReadOnly    = 0x1
	attrNoSuid      = 0x2
	attrNoDev       = 0x4
	attrNoExec      = 0x8
	attrNoAtime     = 0x10
	attrStrictAtime = 0x20
	attrAtime       = 0x70
	attrNoDirAtime  = 0x80
)

var bindFlags = map[string]Flags{
	"ro":          {set: attrReadOnly},
	"rw":          {}, // never undoes ro
	"nosuid":      {set: attrNoSuid},
	"suid":        {clear: attrNoSuid},
	"nodev":       {set: attrNoDev},
	"dev":         {clear: attrNoDev},
	"noexec":      {set: attrNoExec},
	"exec":        {clear: attrNoExec},
	"nodiratime":  {set: attrNoDirAtime},
	"diratime":    {clear: attrNoDirAtime},
	"noatime":     {set: attrNoAtime, clear: attrAtime},
	"strictatime": {set: attrStrictAtime, clear: attrAtime},
	"relatime":    {clear: attrAtime},
	"atime":       {clear: attrAtime},
}

// fstabWords speak to mount(8) and systemd, and people copy them from fstab.
var fstabWords = []string{
	"defaults", "_netdev", "auto", "noauto", "nofail", "nouser", "user", "users", "async", "bind", "intr", "nointr", "bg", "fg",
}

// quotedContext is the one kind of option whose quotes the kernel honours. In any other it would split at a quoted
// comma, and find options that no check here has seen.
var quotedContext = regexp.MustCompile(`^(fs|def|root)?context="[\w.-]+:[\w.-]+:[\w.-]+(:[sc0-9,.:-]+)?"$`)

// ParseFlags splits mount flags into those of the bind and the options of the file system. Later ones win.
func ParseFlags(given []string) (Flags, Options, error) {
	flags := Flags{set: attrNoSuid | attrNoDev}
	text := strings.Trim(strings.Join(given, ","), ",") // the places that give no flags count for nothing
	if len(text) > MaxFlags {
		return flags, nil, volume.Invalid.Errorf("the mount flags come to %d bytes; the limit is %d", len(text), MaxFlags)
	}
	var options Options
	for _, word := range split(text) {
		word = strings.TrimSpace(word)
		lower := strings.ToLower(word)
		if strings.ContainsFunc(word, unicode.IsControl) || strings.Contains(word, `"`) && !quotedContext.MatchString(word) {
			return flags, nil, volume.Invalid.Errorf("a mount flag holds a control character, or a quote outside an SELinux context; remove it, and put passwords in secrets")
		}
		if change, ok := bindFlags[lower]; ok {
			flags.set = flags.set&^change.clear | change.set
			flags.clear |= change.clear
		} else if word != "" && !slices.Contains(fstabWords, lower) && !strings.HasPrefix(lower, "x-") {
			name, value, hasValue := strings.Cut(word, "=")
			if name = strings.ToLower(strings.TrimSpace(name)); hasValue {
				name += "=" + value
			}
			options = append(options, name)
		}
	}
	return flags, options, nil
}

// split cuts at commas, but not inside double quotes, where SELinux contexts have them.
func split(text string) []string {
	var words []string
	start, quoted := 0, false
	for i := range len(text) {
		if text[i] == '"' {
			quoted = !quoted
		} else if text[i] == ',' && !quoted {
			words, start = append(words, text[start:i]), i+1
		}
	}
	return append(words, text[start:])
}

// ReadOnly reports whether the bind will be read-only.
func (f Flags) ReadOnly() bool { return f.set&attrReadOnly != 0 }

// NoExec reports whether the bind will run no programs.
func (f Flags) NoExec() bool { return f.set&attrNoExec != 0 }

// Options are a file system's mount options, each `name` or `name=value`. They count as secret.
type Options []string

// Settle returns one option for each setting, the last one given, in a fixed order. rename maps an option or an
// option's name to its usual spelling, and opposites maps a name to the name that it undoes.
func (o Options) Settle(rename, opposites map[string]string) Options {
	last := map[string]string{}
	for _, option := range o {
		if usual, ok := rename[option]; ok {
			option = usual
		}
		name, value, hasValue := strings.Cut(option, "=")
		if usual, ok := rename[name]; ok && hasValue {
			name, option = usual, usual+"="+value
		}
		if opposite, ok := opposites[name]; ok {
			name = opposite
		}
		last[strings.TrimPrefix(name, "no")] = option
	}
	settled := make(Options, 0, len(last))
	for _, option := range last {
		settled = append(settled, option)
	}
	slices.Sort(settled)
	return settled
}

// Get returns the value of the last option of that name.
func (o Options) Get(name string) (value string, found bool) {
	for _, option := range slices.Backward(o) {
		if n, value, _ := strings.Cut(option, "="); n == name {
			return value, true
		}
	}
	return "", false
}

// Has reports whether any of the named options is there.
func (o Options) Has(names ...string) bool { return len(o.Without(names...)) != len(o) }

// Without returns the options that have none of these names.
func (o Options) Without(names ...string) Options {
	return slices.DeleteFunc(slices.Clone(o), func(option string) bool {
		name, _, _ := strings.Cut(option, "=")
		return slices.Contains(names, name)
	})
}
