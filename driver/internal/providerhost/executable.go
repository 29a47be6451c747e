package providerhost

import (
	"debug/buildinfo"
	"debug/elf"
	"debug/macho"
	"errors"
	"io"
	"os"
	"runtime/debug"
	"slices"

	"golang.org/x/mod/semver"
)

// isCutShort reports whether an executable ends before its own headers say it
// does. A checksum can't show that if it was taken from the damaged file, as it
// is when init finds in the cache what a full disk has left there.
func isCutShort(executable string) bool {
	file, err := os.Open(executable)
	if err != nil {
		return false
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return false
	}
	size := uint64(info.Size())

	var magic [4]byte
	if _, err := file.ReadAt(magic[:], 0); err != nil {
		return errors.Is(err, io.EOF)
	}
	switch string(magic[:]) {
	case elf.ELFMAG:
		parsed, err := elf.NewFile(file)
		if err != nil {
			return endsEarly(err)
		}
		return slices.ContainsFunc(parsed.Progs, func(p *elf.Prog) bool { return p.Filesz > 0 && p.Off+p.Filesz > size })
	case "\xcf\xfa\xed\xfe": // 64-bit Mach-O
		parsed, err := macho.NewFile(file)
		if err != nil {
			return endsEarly(err)
		}
		last := parsed.Segment("__LINKEDIT")
		return last != nil && last.Offset+last.Filesz > size
	}
	return false
}

func endsEarly(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

// knowsSocketDir reports whether a provider's go-plugin is new enough to be told
// where its socket goes. An older one makes it in TMPDIR.
func knowsSocketDir(executable string) bool {
	info, err := buildinfo.ReadFile(executable)
	if err != nil {
		return false
	}
	return slices.ContainsFunc(info.Deps, func(dep *debug.Module) bool {
		return dep.Path == "github.com/hashicorp/go-plugin" && dep.Replace == nil && semver.Compare(dep.Version, "v1.5.2") >= 0
	})
}
