package driver

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/terraform-exec/tfexec"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// maxOrphans bounds the ledger.
const maxOrphans = 1000

// recoverRun goes through the journal of a run that did not end it. It names
// what is in doubt, and never imports: that could plan a replacement.
func (l *Locked) recoverRun(ctx context.Context, r Request, out *Outcome) error {
	journal := l.ledger.Journal
	if journal == nil {
		return nil
	}
	doubts := l.doubts(journal.Entries)
	unprovisioned, err := l.taintUnprovisioned(ctx, journal)
	if err != nil {
		return err
	}
	doubts = append(doubts, unprovisioned...)
	l.noteTaints(journal.Entries, nil, &report{interrupted: true}, r.InputDigest)
	l.noteOrphans(journal, nil)

	if journal.Reported {
		out.InDoubt = append(out.InDoubt, doubts...)
	} else if err := r.Recovered(l.deadRun(journal, doubts)); err != nil {
		return err
	}
	l.ledger.Journal = nil
	return l.saveLedger(ctx)
}

func (l *Locked) deadRun(journal *state.Journal, doubts []state.Doubt) state.Run {
	died := failure.New(failure.Interrupted, "the run on %s ended without a word, and %d objects are in doubt", journal.Who, len(doubts)).
		With("its journal was last written at %s", journal.Updated.UTC().Format(time.RFC3339))
	var unstarted []string
	for _, entry := range journal.Entries {
		if _, recorded := l.current.objects[entry.Address]; entry.Step == state.StepPlanned && entry.Action == state.Create && !recorded {
			unstarted = append(unstarted, entry.Address)
		}
	}
	if len(unstarted) > 0 {
		died = died.With("%d more creates were planned, of which one may have begun in its last moment: %s",
			len(unstarted), strings.Join(unstarted[:min(len(unstarted), state.MaxChanges)], ", "))
	}
	if journal.Omitted > 0 {
		died = died.With("%d steps did not fit in the journal", journal.Omitted)
	}
	var done Outcome
	done.tally(journal.Entries, l.redactor.String)
	return state.Run{
		ID: journal.RunID, Task: l.task.Name, Start: journal.Start, End: journal.Updated,
		Result: state.Interrupted, Error: l.redactor.Error(died), Checkpoint: journal.Checkpoint,
		Counts: done.Counts, Changes: done.Changes, InDoubt: doubts,
	}
}

// doubts lists what a run that was cut short may have done, and the state does not show.
func (l *Locked) doubts(entries []state.JournalEntry) []state.Doubt {
	var doubts []state.Doubt
	for _, entry := range entries {
		doubt := state.Doubt{Address: l.redactor.String(entry.Address), Action: entry.Action, ID: entry.ID}
		recorded, inState := l.current.objects[entry.Address]
		switch {
		case entry.Step == state.StepPlanned:
			continue
		case entry.Action != state.Create && entry.Step == state.StepStarted && inState:
			doubt.Reason = "the " + string(entry.Action) + " was under way; the next refresh shows how far it got"
		case entry.Action != state.Create:
			continue
		case entry.Step == state.StepDone && (!inState || entry.ID != "" && recorded.id() != "" && l.redactor.String(recorded.id()) != entry.ID):
			doubt.Reason, doubt.Command = "it was created, and the state does not have it", l.importCommand(doubt.Address, entry.ID)
		case !inState:
			doubt.Reason, doubt.Command = "it was being created, and may exist", l.importCommand(doubt.Address, entry.ID)
		default:
			continue
		}
		doubts = append(doubts, doubt)
	}
	return doubts
}

// taintUnprovisioned taints what a checkpoint recorded as complete while its
// provisioner was still running.
func (l *Locked) taintUnprovisioned(ctx context.Context, journal *state.Journal) ([]state.Doubt, error) {
	var doubts []state.Doubt
	provisioned := l.provisioned()
	for _, entry := range journal.Entries {
		recorded, inState := l.current.objects[entry.Address]
		if entry.Action != state.Create || entry.Step == state.StepDone || entry.Step == state.StepPlanned || !inState || recorded.tainted {
			continue
		}
		// The run may have died before it could record that the provisioner began.
		if entry.Step != state.StepProvisioning && !provisioned[recorded.block] {
			continue
		}
		if err := l.do(ctx, func(ctx context.Context, tf *tfexec.Terraform) error { return tf.Taint(ctx, entry.Address) }); err != nil {
			return nil, err
		}
		doubts = append(doubts, state.Doubt{
			Address: l.redactor.String(entry.Address), Action: state.Create, ID: l.redactor.String(recorded.id()),
			Reason: "its provisioner never finished, so it is marked as tainted",
		})
	}
	if len(doubts) == 0 {
		return nil, nil
	}
	return doubts, l.rereadState(ctx)
}

// noteOrphans remembers which run may have made what the state lacks.
func (l *Locked) noteOrphans(journal *state.Journal, failures []*failure.Error) {
	if l.ledger.Orphans == nil {
		l.ledger.Orphans = map[string]state.Orphan{}
	}
	for _, entry := range journal.Entries {
		_, inState := l.current.objects[entry.Address]
		earlier, known := l.ledger.Orphans[entry.Address]
		switch {
		case inState:
			delete(l.ledger.Orphans, entry.Address)
		case entry.Action != state.Create || entry.Step == state.StepPlanned && journal.RunID == l.runID:
		case known && (entry.ID == "" || earlier.ID != ""), len(l.ledger.Orphans) >= maxOrphans:
		case !foundExisting(failures, entry.Address):
			l.ledger.Orphans[entry.Address] = state.Orphan{ID: entry.ID, RunID: journal.RunID, At: journal.Updated}
		}
	}
}

// explainExisting points an "already exists" at the run that probably made the object.
func (l *Locked) explainExisting(err error, report *report) error {
	failed := failure.From(err, failure.ApplyFailed)
	if failed == nil || failed.Code != failure.AlreadyExists {
		return err
	}
	for address, orphan := range l.ledger.Orphans {
		if foundExisting(report.failures, address) {
			command := l.importCommand(address, orphan.ID)
			failed = failed.With("%s was probably made by run %s, at %s: %s", address, orphan.RunID, orphan.At.UTC().Format(time.RFC3339), command)
			if concerns(failed, address) {
				failed = failed.Advise("Check that the object is that run's, then import it: %s", command)
			}
		}
	}
	return failed
}

func foundExisting(failures []*failure.Error, address string) bool {
	return slices.ContainsFunc(failures, func(e *failure.Error) bool { return e.Code == failure.AlreadyExists && concerns(e, address) })
}

// concerns reports whether a failure is about an address. An old engine names
// only the resource's block.
func concerns(e *failure.Error, address string) bool {
	return e.Address != "" && (e.Address == address || strings.HasSuffix(address, "."+e.Address) || strings.Contains(address, "."+e.Address+"["))
}

func (l *Locked) importCommand(address, id string) string {
	if id == "" {
		id = "ID"
	}
	return l.command("import", address, id)
}

var shellSafe = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// command spells out a call of `lockstep terraform` for a shell.
func (l *Locked) command(args ...string) string {
	words := slices.Concat([]string{"lockstep", "terraform"}, l.configFlags, []string{l.task.Name}, args)
	for i, word := range words {
		if !shellSafe.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
