package providerhost

import (
	"os"
	"strings"

	"golang.org/x/mod/sumdb/dirhash"
)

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
