package windows

import (
	"bytes"
	"debug/pe"
	"encoding/binary"
)

// randomDLL returns a bcryptprimitives.dll, which Go's runtime needs and Wine 8 lacks. It has no code: its one
// export, ProcessPrng, is forwarded to advapi32's function of the same shape.
func randomDLL() []byte {
	const (
		fileAlignment, page = 0x200, 0x1000
		// Where the parts lie in the one section, which starts at the second page.
		functions, names, ordinals, ownName, export, forward = 40, 44, 48, 64, 96, 128
	)
	exports := make([]byte, fileAlignment)
	for at, value := range map[int]uint32{
		12: page + ownName, 16: 1, 20: 1, 24: 1, 28: page + functions, 32: page + names, 36: page + ordinals,
		functions: page + forward, names: page + export,
	} {
		binary.LittleEndian.PutUint32(exports[at:], value)
	}
	copy(exports[ownName:], "bcryptprimitives.dll")
	copy(exports[export:], "ProcessPrng")
	copy(exports[forward:], "advapi32.SystemFunction036")

	var headers struct {
		Magic     [60]byte
		Next      uint32
		Signature [4]byte
		File      pe.FileHeader
		Optional  pe.OptionalHeader64
		Section   pe.SectionHeader32
	}
	copy(headers.Magic[:], "MZ")
	copy(headers.Signature[:], "PE")
	headers.Next = 64
	headers.File = pe.FileHeader{
		Machine: pe.IMAGE_FILE_MACHINE_AMD64, NumberOfSections: 1, SizeOfOptionalHeader: uint16(binary.Size(headers.Optional)),
		Characteristics: pe.IMAGE_FILE_DLL | pe.IMAGE_FILE_EXECUTABLE_IMAGE | pe.IMAGE_FILE_LARGE_ADDRESS_AWARE,
	}
	headers.Optional = pe.OptionalHeader64{
		Magic: 0x20b, ImageBase: 0x190000000, SectionAlignment: page, FileAlignment: fileAlignment, MajorSubsystemVersion: 6,
		SizeOfImage: 2 * page, SizeOfHeaders: fileAlignment, Subsystem: pe.IMAGE_SUBSYSTEM_WINDOWS_CUI, NumberOfRvaAndSizes: 16,
		DllCharacteristics: pe.IMAGE_DLLCHARACTERISTICS_NX_COMPAT, DataDirectory: [16]pe.DataDirectory{{VirtualAddress: page, Size: fileAlignment}},
	}
	headers.Section = pe.SectionHeader32{
		Name: [8]byte{'.', 'e', 'd', 'a', 't', 'a'}, VirtualSize: fileAlignment, VirtualAddress: page, SizeOfRawData: fileAlignment,
		PointerToRawData: fileAlignment, Characteristics: pe.IMAGE_SCN_CNT_INITIALIZED_DATA | pe.IMAGE_SCN_MEM_READ,
	}
	var file bytes.Buffer
	_ = binary.Write(&file, binary.LittleEndian, headers) // a buffer takes anything
	file.Write(make([]byte, fileAlignment-file.Len()))
	return append(file.Bytes(), exports...)
}
