package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
)

// Ledger is what Lockstep knows about one Terraform state that the state itself
// does not say. Only the holder of that state's lock reads or writes it.
type Ledger struct {
	Updated time.Time         `json:"updated"`
	Journal *Journal          `json:"journal,omitempty"`
	Orphans map[string]Orphan `json:"orphans,omitempty"` // by address
	Taints  Taints            `json:"taints,omitempty"`
	Mark    *Mark             `json:"mark,omitempty"`
	// Providers has the version of each provider that the task last ran with, by address.
	Providers map[string]string `json:"providers,omitempty"`
	Modules   Modules           `json:"modules,omitzero"`
	// Stale means that a device may differ from the state, so no apply may leave out its refresh.
	Stale bool `json:"stale,omitempty"`
	// Inherited means that another program wrote the state, and Lockstep has not changed it yet.
	Inherited bool `json:"inherited,omitempty"`
	// TextVariables means that the state was made with each string variable's text as it is
	// written. CTS and earlier releases made a number of "1.10" first.
	TextVariables bool `json:"text_variables,omitempty"`
	// RenamedFrom is the task whose state has been taken over.
	RenamedFrom string `json:"renamed_from,omitempty"`
	// Owed is what has to be done before a run may be called a success.
	Owed Owed `json:"owed,omitzero"`
	// Owner is the daemon that last ran the task, if one has.
	Owner *Owner `json:"owner,omitempty"`
	// Unread says when each object was made that is new and has not been read yet, by a digest of its ID.
	Unread map[string]time.Time `json:"unread,omitempty"`
}

// Owed has the addresses of the objects to read again, and of the actions to run, before a run counts as a success.
type Owed struct {
	Touched []string `json:"touched,omitempty"` // by a call that failed, and not read since
	Created []string `json:"created,omitempty"` // since the last success
	// Raced means that a destroy has ended after one of those creates began.
	Raced   bool     `json:"raced,omitempty"`
	Actions []string `json:"actions,omitempty"` // that were due, and have not run
}

// WithAddresses returns a copy in which each address is moved.
func (o Owed) WithAddresses(move func(string) string) Owed {
	for _, addresses := range []*[]string{&o.Touched, &o.Created, &o.Actions} {
		*addresses = slices.Clone(*addresses)
		for i, address := range *addresses {
			(*addresses)[i] = move(address)
		}
	}
	return o
}

// Mark describes the state as Lockstep last saw it, so that its loss is noticed.
type Mark struct {
	Lineage   string `json:"lineage"`
	Serial    uint64 `json:"serial"`
	Resources int    `json:"resources"`
	Host      string `json:"host,omitempty"` // that has a copy of it
	// Replaces is the lineage that an operator has rolled back from, until the next run.
	Replaces string `json:"replaces,omitempty"`
}

// Owner is a daemon or a cluster that keeps a state in step.
type Owner struct {
	ID     string `json:"id"`
	Who    string `json:"who"`    // user@host
	Module string `json:"module"` // a digest
	// Seen is when a Lockstep with another module last found it running.
	Seen time.Time `json:"seen,omitzero"`
}

const ledgerKey = "ledger"

// storedLedger is a ledger with what it takes to tell which of two copies was
// written later, whatever the clocks of their hosts said. A release that does not
// know these fields leaves them out, and every release gives each write a new Updated.
type storedLedger struct {
	Ledger
	// Writer names the LedgerStore that wrote this copy. A writer that names
	// itself never sets Updated before that of a copy which it has seen.
	Writer string `json:"writer,omitempty"`
	// Follows, in the file, is the Updated of the last copy that the writer knew
	// to be in Consul: zero if there was none, and nil if it could not look.
	Follows *time.Time `json:"follows,omitempty"`
}

// supersedes reports whether the copy in the file was written after the one in Consul.
func (file storedLedger) supersedes(shared storedLedger) bool {
	switch {
	case shared.Updated.IsZero(): // Consul has none, or does not show it
		return true
	case file.Follows == nil: // nothing links the two, so only the clocks are left
		return file.Updated.After(shared.Updated)
	case shared.Updated.Equal(*file.Follows): // nobody has written to Consul since
		return true
	case shared.Writer == file.Writer: // a write may arrive though its answer does not
		return file.Updated.After(shared.Updated)
	}
	// Another has written since, unless Consul was restored to an earlier time.
	return shared.Writer != "" && shared.Updated.Before(*file.Follows)
}

// LedgerStore keeps a ledger in Consul, where it outlives the host. What Consul
// refuses or does not receive goes to a file instead. One goroutine uses it at a time.
type LedgerStore struct {
	db     consulDB
	file   string
	writer *ledgerWriter
}

// ledgerWriter is what a LedgerStore remembers between its calls.
type ledgerWriter struct {
	name    string
	now     func() time.Time
	latest  time.Time  // the highest Updated that it has read or written
	follows *time.Time // as in storedLedger
}

func (w *ledgerWriter) saw(updated time.Time) {
	if updated.After(w.latest) {
		w.latest = updated
	}
}

// next returns the time, or else the first moment after every copy seen.
func (w *ledgerWriter) next() time.Time {
	w.latest = w.latest.Add(time.Nanosecond)
	w.saw(w.now().Round(0)) // as it is stored, with no monotonic reading
	return w.latest
}

// NewLedgerStore keeps a ledger under prefix. If fence is set, nothing is
// written to Consul once it is lost.
func NewLedgerStore(scope lease.Scope, prefix string, fence *lease.Lock, file string) LedgerStore {
	db := consulDB{scope: scope, prefix: prefix, txn: scope.Txn}
	if fence != nil {
		db.txn = fence.Fenced
	}
	return LedgerStore{db: db, file: file, writer: &ledgerWriter{name: uuid.NewString(), now: time.Now}}
}

// Load returns the newer of the two copies.
func (s LedgerStore) Load(ctx context.Context) (Ledger, error) {
	shared, err := load[storedLedger](ctx, s.db, ledgerKey)
	if errors.Is(err, ErrDamaged) {
		return Ledger{}, errDamagedLedger("the Consul key "+s.db.prefix+ledgerKey, err)
	}
	denied := failure.CodeOf(err) == failure.ACLDenied
	if err != nil && !errors.Is(err, ErrNotFound) && !denied {
		return Ledger{}, err
	}
	local, found, err := s.readFile()
	if err != nil {
		return Ledger{}, err
	}
	s.writer.saw(shared.Updated)
	s.writer.saw(local.Updated)
	s.writer.follows = &shared.Updated
	if denied {
		s.writer.follows = local.Follows
	}
	if found && local.supersedes(shared) {
		return local.Ledger, nil
	}
	return shared.Ledger, nil
}

func errDamagedLedger(place string, err error) error {
	return failure.New(failure.HostError, "the task's ledger, in %s, is damaged", place).With("%v", err).
		Advise("Delete it. The state is not in it; what an interrupted run left in doubt, and the task's versions, are.")
}

func (s LedgerStore) readFile() (_ storedLedger, found bool, err error) {
	stored, err := os.ReadFile(s.file)
	if errors.Is(err, fs.ErrNotExist) {
		return storedLedger{}, false, nil
	}
	if err != nil {
		return storedLedger{}, false, err
	}
	local, err := decode[storedLedger](stored)
	if errors.Is(err, ErrDamaged) {
		return storedLedger{}, false, errDamagedLedger(s.file, err)
	}
	if err != nil {
		return storedLedger{}, false, fmt.Errorf("reading %s: %w", s.file, err)
	}
	return local, true, nil
}

// Save writes the ledger and returns its size. If Consul did not take it, the
// error says why, even though the file did.
func (s LedgerStore) Save(ctx context.Context, ledger Ledger) (size int, err error) {
	updated := s.writer.next()
	ledger.Updated = updated
	if ledger.Journal != nil {
		ledger.Journal = new(ledger.Journal.cutTo(maxEntries))
	}
	value := encodeToFit(storedLedger{Ledger: ledger, Writer: s.writer.name})
	if err = s.db.commit(ctx, []write{{ledgerKey, value}}); err == nil {
		s.writer.follows = &updated
		_ = os.Remove(s.file) // it is older now, so it does no harm if it stays
		return len(value), nil
	}
	value = encode(storedLedger{Ledger: ledger, Writer: s.writer.name, Follows: s.writer.follows})
	if fileErr := renameio.WriteFile(s.file, value, 0o600); fileErr != nil {
		return len(value), failure.New(failure.HostError, "the journal can be written neither to Consul nor to disk").With("%v", err).With("%v", fileErr)
	}
	return len(value), err
}

// Delete removes the ledger of a state that is gone for good.
func (s LedgerStore) Delete(ctx context.Context) error {
	if err := s.db.commit(ctx, []write{{key: ledgerKey}}); failure.CodeOf(err) != failure.ACLDenied {
		return err
	}
	return nil
}
