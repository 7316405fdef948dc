package lustre

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"

	"github.com/pannier-csi/pannier/plugin/tree"
)

// From linux/fs.h, and Lustre's lustre_user.h and lustre_ioctl.h.
const (
	getAttributes = 0x801c581f
	setAttributes = 0x401c5820
	getDeviceName = 0x8080667f
	quotaControl  = 0xc0b066a2
	// getOldName is getDeviceName before 2.15.
	getOldName = 0xc0086683

	getQuota     = 0x800007
	setQuota     = 0x800008
	getPoolTimes = 0x800011
	deleteQuota  = 0x800015

	projectType    = 2
	inheritProject = 0x200
	blockLimits    = 1
	// usesDefault marks, in a grace time, a limit that is the file system's default and not the project's own.
	usesDefault = 1 << 48
)

// attributes is struct fsxattr.
type attributes struct {
	Flags, ExtentSize, _, Project uint32
	Rest                          [12]byte
}

// quotaRequest is struct if_quotactl, and the pool's name that follows it.
type quotaRequest struct {
	Command, Type, ID         uint32
	_                         [36]byte
	HardKiB, SoftKiB, Bytes   uint64
	HardFiles, SoftFiles      uint64
	Files, KiBTime, FilesTime uint64
	Valid                     uint32
	_                         [60]byte
	Pool                      [16]byte
}

// control sends a request to the client that dir is on, and puts the answer in its place.
func control[T attributes | quotaRequest | [128]byte](dir tree.Dir, request uint, argument *T) error {
	f, err := dir.OpenFile(".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	return controlFile(f, request, argument)
}

func controlFile[T attributes | quotaRequest | [128]byte](f *os.File, request uint, argument *T) error {
	data, err := binary.Append(nil, binary.NativeEndian, argument)
	if err != nil {
		return err
	}
	if err := ioctl(f, request, data); err != nil {
		return err
	}
	_, err = binary.Decode(data, binary.NativeEndian, argument)
	return err
}
