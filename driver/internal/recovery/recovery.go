// Package recovery decides what to do about what earlier runs left behind: a
// lost state, an errored.tfstate, a journal that was not ended, a dead run's
// lock, and tainted objects.
//
// It is pure. Each function takes facts and returns a verdict, and changes none
// of its arguments. It has no context, clock, lock or I/O; the driver acts.
package recovery

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

// Task is what every verdict needs to know, to be put into words.
type Task struct {
	Name        string
	ConfigFlags []string            // that name the configuration, in a suggested command
	Mask        func(string) string // hides secrets
}

var shellSafe = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// Command spells out a call of `lockstep terraform` for a shell.
func (t Task) Command(args ...string) string {
	return t.lockstep("terraform", append([]string{t.Name}, args...)...)
}

// lockstep spells out a command that reads the configuration.
func (t Task) lockstep(command string, args ...string) string {
	words := slices.Concat([]string{"lockstep"}, strings.Fields(command), t.ConfigFlags, args)
	for i, word := range words {
		if !shellSafe.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

func (t Task) importCommand(address, id string) string {
	return t.Command("import", address, cmp.Or(id, "ID"))
}

// concerns reports whether a failure is about an address. An old engine names
// only the resource's block.
func concerns(e *failure.Error, address string) bool {
	return e.Address != "" && (e.Address == address || strings.HasSuffix(address, "."+e.Address) || strings.Contains(address, "."+e.Address+"["))
}

func failuresAt(failures []*failure.Error, address string) []*failure.Error {
	return slices.DeleteFunc(slices.Clone(failures), func(e *failure.Error) bool { return !concerns(e, address) })
}

// subjectOf digests the facts that an approval answers.
func subjectOf(facts []string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", facts))
	return fmt.Sprintf("%x", sum[:8])
}

// maxNamed is how many addresses a message lists.
const maxNamed = 20

func joinFirst(addresses []string, n int) string {
	return strings.Join(addresses[:min(len(addresses), n)], ", ")
}
