package windows

import (
	"fmt"
	"os"
	"strconv"
	"time"
	"unsafe"

	win32 "golang.org/x/sys/windows"
	"golang.org/x/sys/windows/registry"
)

// ThisSystem asks Windows about itself.
func ThisSystem() (System, error) {
	var clock struct {
		booted, _, _, _ int64
		adjusted, _     int64 // how far changes of the clock have moved booted
	}
	if err := win32.NtQuerySystemInformation(win32.SystemTimeOfDayInformation, unsafe.Pointer(&clock), uint32(unsafe.Sizeof(clock)), nil); err != nil {
		return System{}, fmt.Errorf("cannot tell when Windows started: %w", err)
	}
	system := System{Boot: strconv.FormatInt(clock.booted-clock.adjusted, 10), ListingsLast: 10 * time.Second}
	if key, err := registry.OpenKey(registry.LOCAL_MACHINE, `SYSTEM\CurrentControlSet\Services\LanmanWorkstation\Parameters`, registry.QUERY_VALUE); err == nil {
		defer key.Close()
		if seconds, _, err := key.GetIntegerValue("DirectoryCacheLifetime"); err == nil {
			system.ListingsLast = time.Duration(seconds) * time.Second
		}
	}
	return system, nil
}

// MakePrivateDir makes a folder that only the system and administrators can open. Windows ignores a folder's mode.
func MakePrivateDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	descriptor, err := win32.SecurityDescriptorFromString("D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)")
	if err != nil {
		return err
	}
	list, _, err := descriptor.DACL()
	if err != nil {
		return err
	}
	return win32.SetNamedSecurityInfo(dir, win32.SE_FILE_OBJECT, win32.DACL_SECURITY_INFORMATION|win32.PROTECTED_DACL_SECURITY_INFORMATION, nil, nil, list, nil)
}

// room returns the size of the share that has a folder, its free bytes, and those that this login may use.
func room(folder remote) (size, free, usable uint64, err error) {
	name, err := win32.UTF16PtrFromString((folder + "/").String())
	if err == nil {
		err = win32.GetDiskFreeSpaceEx(name, &usable, &size, &free)
	}
	return size, free, usable, err
}
