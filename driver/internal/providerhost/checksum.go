package providerhost

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/sumdb/dirhash"
	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"
)

// DamagedError says that a provider is missing, or is not what init installed.
// To mend it, remove Dir, and Target if that is in a cache of yours, and init again.
type DamagedError struct {
	Address, Version string
	Dir              string // the package's place in the folder
	Target           string // where its files are, behind any links: perhaps in the user's own mirror
	Problem          string
	// Checksum is set if init has recorded that of the damaged files. It has
	// to leave the lock file too, or the whole package will be refused.
	Checksum string
}

func (e *DamagedError) Error() string {
	return fmt.Sprintf("the provider %s %s in %s %s", e.Address, e.Version, e.Target, e.Problem)
}

// Damage returns every [*DamagedError] in an error of Open or Check.
func Damage(err error) (damaged []*DamagedError) {
	if joined, ok := errors.AsType[joinedError](err); ok {
		for _, part := range joined.Unwrap() {
			damaged = append(damaged, Damage(part)...)
		}
	} else if one, ok := errors.AsType[*DamagedError](err); ok {
		damaged = append(damaged, one)
	}
	return damaged
}

type joinedError interface {
	error
	Unwrap() []error
}

// checksums checks packages as Terraform would, which it does not do for a
// reattached provider. A package is read once, and again only if a file changes.
type checksums struct {
	cache   *cache
	hashing singleflight.Group
}

// verified is a package that matches the lock file.
type verified struct {
	executable string
	checksum   string // of the package's contents
	stamp      string // of its files' identities
}

// verify returns a [*DamagedError] if installing the package again would help.
func (c *checksums) verify(pkg providerPackage) (verified, error) {
	damaged := func(target, problem string) (verified, error) {
		return verified{}, &DamagedError{Address: pkg.address, Version: pkg.version, Dir: pkg.dir, Target: target, Problem: problem}
	}
	target, err := filepath.EvalSymlinks(pkg.dir)
	if errors.Is(err, fs.ErrNotExist) {
		if others, _ := os.ReadDir(filepath.Dir(pkg.dir)); slices.ContainsFunc(others, isOtherPlatform) {
			return verified{}, errors.New("it is not installed for " + platform)
		}
		return damaged(pkg.dir, "is missing")
	} else if err != nil {
		return verified{}, err
	}

	checksum, stamp, err := c.hash(target)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return damaged(target, "has lost a file")
	case err != nil:
		return verified{}, err
	case len(pkg.hashes) == 0 || slices.Contains(pkg.hashes, checksum):
	case slices.ContainsFunc(pkg.hashes, func(hash string) bool { return strings.HasPrefix(hash, "h1:") }):
		return damaged(target, "does not match its checksum")
	default:
		return verified{}, errors.New("the lock file has no h1 checksum for it")
	}

	executable, err := findExecutable(pkg.dir)
	if err != nil {
		return verified{}, err
	}
	if !isWhole(executable) {
		return verified{}, &DamagedError{Address: pkg.address, Version: pkg.version, Dir: pkg.dir, Target: target, Problem: "is incomplete", Checksum: checksum}
	}
	return verified{executable: executable, checksum: checksum, stamp: stamp}, nil
}

// IsIncomplete reports whether the package in a folder, which ends in
// TYPE/VERSION/PLATFORM, has no executable or only the start of one.
func IsIncomplete(dir string) bool {
	executable, err := findExecutable(dir)
	return err == nil && !isWhole(executable)
}

// isWhole reports whether an executable was installed to the end, which is when it gets its mode.
func isWhole(executable string) bool {
	info, err := os.Stat(executable)
	return err == nil && info.Mode()&0o111 != 0 && !isCutShort(executable)
}

// findExecutable picks the file of a package that Terraform would, or none.
func findExecutable(dir string) (string, error) {
	providerType := filepath.Base(filepath.Dir(filepath.Dir(dir)))
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		rest, ok := strings.CutPrefix(entry.Name(), "terraform-provider-"+providerType)
		if ok && !entry.IsDir() && (rest == "" || rest[0] == '_' || rest[0] == '.') {
			return filepath.Join(dir, entry.Name()), nil
		}
	}
	return "", err
}

func isOtherPlatform(entry fs.DirEntry) bool {
	return !strings.HasPrefix(entry.Name(), platform)
}

func (c *checksums) hash(dir string) (checksum, stamp string, err error) {
	if stamp, err = stampPackage(dir); err != nil {
		return "", "", err
	}
	result, err, _ := c.hashing.Do(stamp, func() (any, error) {
		key := digest("checksum", stamp)
		if kept, ok := c.cache.get(key); ok {
			return string(kept), nil
		}
		checksum, err := dirhash.HashDir(dir, "", dirhash.Hash1)
		if err != nil {
			return "", err
		}
		if after, err := stampPackage(dir); err != nil || after != stamp {
			return "", errors.New("its files changed while they were being checked")
		}
		c.cache.put(key, []byte(checksum))
		return checksum, nil
	})
	checksum, _ = result.(string)
	return checksum, stamp, err
}

func stampPackage(dir string) (string, error) {
	files, err := dirhash.DirFiles(dir, "")
	if err != nil {
		return "", err
	}
	stamps := []string{dir}
	for _, name := range files {
		stamp, err := stampFile(filepath.Join(dir, name))
		if err != nil {
			return "", err
		}
		stamps = append(stamps, stamp)
	}
	return digest(stamps...), nil
}

// stampFile returns a text that changes when the file does. It includes the
// time of the inode's last change, which no program can set back.
func stampFile(path string) (string, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return "", &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return fmt.Sprintln(path, stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()), nil
}

// SealSuffix makes the name of a package's seal from that of its folder.
//
// A task's first init believes whatever it finds in the shared cache, and puts
// its checksum in the lock file. The seal says what the package was when it was
// installed, so that one that has been altered since is not believed.
const SealSuffix = ".lockstep-seal"

// Seal records what a package in a cache is, unless that has been done.
func Seal(dir string) {
	if _, err := os.Stat(dir + SealSuffix); err == nil {
		return
	}
	if stamp, err := stampPackage(dir); err == nil {
		if checksum, err := dirhash.HashDir(dir, "", dirhash.Hash1); err == nil {
			writeSeal(dir, checksum, stamp)
		}
	}
}

// IsAltered reports whether a package no longer matches its seal. Its files are
// read only if they have been touched.
func IsAltered(dir string) bool {
	seal, _ := os.ReadFile(dir + SealSuffix)
	fields := strings.Fields(string(seal))
	if len(fields) != 2 {
		return false
	}
	stamp, err := stampPackage(dir)
	if err != nil || stamp == fields[1] {
		return false
	}
	checksum, err := dirhash.HashDir(dir, "", dirhash.Hash1)
	if err == nil && checksum == fields[0] {
		writeSeal(dir, checksum, stamp)
		return false
	}
	return err == nil
}

// writeSeal may fail: a cache that can't be written to has no seals.
func writeSeal(dir, checksum, stamp string) {
	_ = os.WriteFile(dir+SealSuffix, []byte(checksum+" "+stamp+"\n"), 0o600)
}
