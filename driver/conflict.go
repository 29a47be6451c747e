package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/google/renameio/v2"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/terraform-exec/tfexec"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// erroredFile is where Terraform leaves a state that the backend did not take.
const erroredFile = "errored.tfstate"

// copyFile is a private copy of the state as it was last seen. It also stands
// in the way when the backend's settings are changed to point at nothing.
func (l *Locked) copyFile() string { return l.path(privateDir, "last.tfstate") }

func readStateFile(path string) (stateFile, error) {
	raw, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return stateFile{}, nil
	}
	if err != nil {
		return stateFile{}, err
	}
	return parseState(raw)
}

// loadState reads the backend's state, and refuses to go on if it is lost.
func (l *Locked) loadState(ctx context.Context, choice state.Choice) (err error) {
	if l.current, err = l.readState(ctx); err != nil {
		return err
	}
	l.copied = nil
	if saved, _ := readStateFile(l.copyFile()); saved.exists() { // a damaged copy is as good as none
		l.copied = markOf(saved)
	}
	if lost := l.lostState(); lost != nil && choice == "" && !l.secureErrored() {
		return lost
	}
	if !l.current.exists() && l.backend.Consul != nil {
		l.current, err = l.seed(ctx)
	}
	return err
}

// lostState returns state_conflict if the backend no longer has a state that
// held resources. Any Terraform command may have put an empty one in its place,
// and a restore of the backend an older one.
func (l *Locked) lostState() *failure.Error {
	mark := l.ledger.Mark
	if l.copied != nil && (mark == nil || mark.Lineage == l.copied.Lineage && mark.Serial < l.copied.Serial) {
		mark = l.copied
	}
	if mark == nil {
		return nil
	}
	older := mark.Lineage == l.current.lineage && mark.Serial > l.current.serial
	emptied := mark.Lineage != l.current.lineage && mark.Resources > 0 && len(l.current.objects) == 0 && !l.current.opaque
	if !older && !emptied {
		return nil
	}
	what := "the state is gone from the backend, and applying would create everything again"
	if older {
		what = fmt.Sprintf("the backend's state has gone back to serial %d, and applying would repeat finished work", l.current.serial)
	}
	lost := failure.New(failure.StateConflict, "%s", what).
		With("it last had %d resources, at serial %d of lineage %s", mark.Resources, mark.Serial, mark.Lineage)
	if l.copied == nil {
		return lost.With("this host has no copy of it").
			Advise("Restore the backend, or start afresh with `lockstep task approve -state fresh %s` (for -once: -on-state-conflict fresh).", l.task.Name)
	}
	return lost.With("a copy at serial %d is in %s", l.copied.Serial, l.copyFile()).Advise("%s", l.choices("Lockstep's copy", "what the backend has"))
}

func (l *Locked) choices(restored, fresh string) string {
	return fmt.Sprintf("Run `lockstep task approve -state restore %s` to write %s to the backend, or `-state fresh` to go on with %s. "+
		"For -once, pass -on-state-conflict restore or fresh.", l.task.Name, restored, fresh)
}

func markOf(s stateFile) *state.Mark {
	mark := &state.Mark{Lineage: s.lineage, Serial: s.serial, Resources: len(s.objects)}
	if s.opaque {
		mark.Resources = 1 // at least, for all that is known
	}
	return mark
}

// settleState makes the backend's state the one to go on from.
func (l *Locked) settleState(ctx context.Context, choice state.Choice) error {
	var err error
	if l.secureErrored() {
		err = l.settleErrored(ctx, choice)
	} else if lost := l.lostState(); lost != nil {
		err = l.settleLost(ctx, choice, lost)
	}
	if err != nil {
		return err
	}
	if err := l.rememberState(ctx); err != nil || choice == "" {
		return err
	}
	return l.saveLedger(ctx) // or the old mark would raise the same question again
}

func (l *Locked) settleLost(ctx context.Context, choice state.Choice, lost error) error {
	switch hasCopy := exists(l.copyFile()); {
	case choice == state.Restore && hasCopy:
		l.note(hclog.Warn, "restoring the lost state from %s", l.copyFile())
		if err := l.keepReplaced(); err != nil {
			return err
		}
		return l.push(ctx, l.copyFile())
	case choice != state.Fresh:
		return lost
	case hasCopy:
		l.copied = nil
		return l.archive(l.copyFile(), "lost")
	}
	return nil
}

// secureErrored makes errored.tfstate private, and reports whether there is one.
func (l *Locked) secureErrored() bool {
	return !errors.Is(os.Chmod(l.path(erroredFile), 0o600), fs.ErrNotExist)
}

func (l *Locked) settleErrored(ctx context.Context, choice state.Choice) error {
	path := l.path(erroredFile)
	errored, err := readStateFile(path)
	base, _ := readStateFile(l.copyFile()) // without it, nothing can be shown
	obstacle := l.current.foreignWrite(base, errored)
	if err != nil || !errored.exists() {
		obstacle = "the file is damaged"
	}

	switch {
	case errored.exists() && !errored.opaque && errored.lineage == l.current.lineage && errored.sameObjects(l.current):
		l.note(hclog.Info, "the backend already has all that is in %s", erroredFile)
	case obstacle != "" && l.carriedOnElsewhere(base) && l.current.knowsAllMadeBy(base, errored):
		l.note(hclog.Info, "another host has run the task since, and %s has no object that the backend lacks", erroredFile)
	case choice == state.Fresh:
		l.note(hclog.Warn, "going on with the backend's state, as the operator chose")
	case obstacle == "" || choice == state.Restore && errored.exists():
		if obstacle != "" {
			if err := l.keepReplaced(); err != nil {
				return err
			}
		}
		if err := l.push(ctx, path); err != nil {
			return err
		}
		l.note(hclog.Info, "pushed %s to the backend", erroredFile)
	default:
		return failure.New(failure.StateConflict, "%s holds work that the backend lacks, and somebody else may have written to the backend since", path).
			With("%s", obstacle).With("the file has %d resources, and the backend %d; both are kept", len(errored.objects), len(l.current.objects)).
			Advise("%s", l.choices(erroredFile, "the backend's state"))
	}
	if err := l.archive(path, "errored"); err != nil {
		return err
	}
	return l.pruneArchive("errored")
}

// carriedOnElsewhere reports whether Lockstep has recorded a later state than
// this folder has seen.
func (l *Locked) carriedOnElsewhere(lastSeen stateFile) bool {
	mark := l.ledger.Mark
	return lastSeen.exists() && mark != nil && mark.Lineage == l.current.lineage && mark.Serial > lastSeen.serial
}

// push writes a state file to the backend, and checks that it arrived.
// Terraform's own checks are too weak to be of use, so the caller has made its own.
func (l *Locked) push(ctx context.Context, path string) error {
	pushed, err := readStateFile(path)
	if err != nil {
		return err
	}
	err = l.do(ctx, func(ctx context.Context, tf *tfexec.Terraform) error {
		return tf.StatePush(ctx, path, tfexec.Force(true), tfexec.Lock(true))
	})
	if err != nil {
		return err
	}
	if l.current, err = l.readState(ctx); err != nil {
		return err
	}
	if !l.current.sameObjects(pushed) {
		return failure.New(failure.BackendUnreachable, "the backend does not hold what was pushed from %s", path)
	}
	return nil
}

// keepReplaced saves the backend's state before an operator's choice overwrites it.
func (l *Locked) keepReplaced() error {
	if !l.current.exists() {
		return nil
	}
	return renameio.WriteFile(l.archivePath("replaced"), l.current.raw, 0o600)
}

func (l *Locked) archivePath(kind string) string {
	return l.path(privateDir, kind+"."+time.Now().UTC().Format("20060102T150405.000")+".tfstate")
}

func (l *Locked) archive(path, kind string) error {
	to := l.archivePath(kind)
	l.note(hclog.Info, "keeping %s as %s", path, to)
	return os.Rename(path, to)
}

// pruneArchive keeps the latest files of a kind that comes with every outage.
func (l *Locked) pruneArchive(kind string) error {
	const kept = 10
	names, err := fs.Glob(os.DirFS(l.path(privateDir)), kind+".*.tfstate")
	for _, name := range names[:max(len(names)-kept, 0)] {
		err = errors.Join(err, os.Remove(l.path(privateDir, name)))
	}
	return err
}

// rereadState takes note of the state after Terraform has written it.
func (l *Locked) rereadState(ctx context.Context) error {
	written, err := l.readState(ctx)
	if err != nil {
		return err
	}
	if l.current = written; l.lostState() != nil {
		return nil //nolint:nilerr // the next run says so; the copy must not be overwritten
	}
	if err := l.rememberState(ctx); err != nil {
		l.logger().Warn("the private copy of the state could not be written", "error", err)
	}
	return nil
}

// rememberState updates the mark and the private copy.
func (l *Locked) rememberState(ctx context.Context) error {
	if l.current.opaque {
		// The copy stays encrypted, but taints and recovery need the objects.
		if raw, err := l.pull(ctx); err == nil {
			if plain, err := parseState(raw); err == nil {
				l.current.objects = plain.objects
			}
		}
	}
	if l.ledger.Mark = markOf(l.current); !l.current.exists() {
		return nil
	}
	if err := writeFile(l.copyFile(), l.current.raw); err != nil {
		return err
	}
	l.copied = markOf(l.current)
	return nil
}
