package copies

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/locator"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

const (
	// followPause is the longest time between two looks at the states in Consul or on disk.
	followPause = 5 * time.Second
	// listPause is the time between two listings of a backend that only Terraform can reach.
	listPause = time.Minute
	// reportPause is how long no state must have been written back for a loss to count as mended.
	reportPause = 5 * time.Second
)

// FollowOptions say which states to follow, and for whom.
type FollowOptions struct {
	Tasks func() []config.Task
	// Known returns what a cluster last saw of a state, or nil.
	Known func(ctx context.Context, task string) (*state.StateVersion, error)
	// Tell gets each change in the news of a task's state, which is nil while all is well. It must not block.
	Tell func(task string, news *workspace.StateNews)
}

// Host is what the follower needs of the driver.
type Host struct {
	// WriteBack takes a task's lock, and writes its copy back.
	WriteBack func(ctx context.Context, task config.Task, known *state.StateVersion) error
	Subject   func(task string) recovery.Task
	Redactor  *redact.Redactor
	Log       hclog.Logger
}

// follower looks at every task's state between its runs. Whatever their number,
// it has two blocking queries, and reads only the states that have changed.
type follower struct {
	FollowOptions
	host    Host
	copies  *Keeper
	locator *locator.Locator
	states  map[string]*followed
}

// followed is what the last look has shown of one task's state.
type followed struct {
	task config.Task
	dir  workdir.Dir

	stateIndex, ledgerIndex uint64 // in Consul
	file                    string // the size and time of a local one

	nextLook  time.Time // when to look though nothing has changed
	failures  int       // looks in a row that have not found all well
	skipUntil time.Time // until when a run elsewhere may write on unseen, so that a large state is not read at each step

	news           *workspace.StateNews
	isRestored     bool
	isUnlisted     bool
	ledgerWentBack bool
	isRenamed      bool
	job            time.Time // as in StateNews
}

// Follow keeps this host's copies current, tells of each state that is lost, and writes back what Consul loses, until ctx ends.
func (c *Keeper) Follow(ctx context.Context, o FollowOptions, h Host) {
	f, settings := &follower{FollowOptions: o, host: h, copies: c, locator: c.locator, states: map[string]*followed{}}, c.locator.Config.Driver.Backend
	var watching sync.WaitGroup
	defer watching.Wait()
	woken := c.closed
	if settings.Consul != nil {
		watching.Go(func() { f.watch(ctx, f.locator.States, settings.Consul.Path, woken) })
	}
	watching.Go(func() { f.watch(ctx, f.locator.Own, f.locator.LedgersFolder(), woken) })
	for listed := time.Now(); ctx.Err() == nil; {
		if f.needsTerraform() && time.Since(listed) >= listPause {
			f.lookAtListing(ctx)
			listed = time.Now()
		}
		begun, pause := time.Now(), followPause
		if pending := f.look(ctx); pending {
			pause = time.Second
		} else if settings.Consul != nil { // the watches say when
			pause = listPause
		}
		wait.Sleep(ctx, min(100*time.Millisecond+2*time.Since(begun), time.Second))
		select {
		case <-woken:
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// needsTerraform is true of a backend whose states can't be read without it. Only their ledgers and their names are followed.
func (f *follower) needsTerraform() bool {
	settings := f.locator.Config.Driver.Backend
	return settings.Consul == nil && settings.Type != "local"
}

// watch waits only briefly, since an agent goes on waiting for an index that its rebuilt servers may never reach.
func (f *follower) watch(ctx context.Context, scope lease.Scope, prefix string, woken chan<- struct{}) {
	for index := uint64(0); ctx.Err() == nil; {
		keys, next, err := scope.Keys(ctx, prefix, lease.Block{Index: index, For: followPause})
		if err != nil {
			wait.Sleep(ctx, time.Second) // the tasks' watches report a Consul that is away
		} else if next != index {
			wait.Wake(woken)
		}
		index = next
		wait.Sleep(ctx, 100*time.Millisecond+time.Duration(len(keys))*time.Millisecond/2)
	}
}

// look reads the states that have changed, and reports whether there is reason to look again soon.
func (f *follower) look(ctx context.Context) (pending bool) {
	if members := f.copies.Members; members != nil {
		f.copies.peers.count(members())
	}
	pending = !f.syncTasks(ctx)
	due, err := f.changed(ctx)
	if err != nil {
		return true
	}
	wait.Map(due, 4, func(s *followed) error {
		f.lookAt(ctx, s)
		return nil
	})
	var restored []string
	for name, s := range f.states {
		pending = pending || !s.nextLook.IsZero()
		if s.isRestored {
			restored = append(restored, name)
		}
	}
	quiet := reportPause
	if pending { // more may follow
		quiet = listPause
	}
	isUnreported := f.copies.ReportRestored(ctx, quiet, restored...)
	if !isUnreported && !pending {
		for _, s := range f.states {
			s.isRestored = false
		}
	}
	return isUnreported || pending
}

// syncTasks follows new tasks, and drops those that are gone. It reports whether it has found the place of each task's state.
func (f *follower) syncTasks(ctx context.Context) (complete bool) {
	complete = true
	gone := maps.Clone(f.states)
	for _, task := range f.Tasks() {
		delete(gone, task.Name)
		if s := f.states[task.Name]; s != nil && s.task.WorkingDir == task.WorkingDir {
			s.task = task
		} else if dir, err := f.locator.Dir(ctx, task); err == nil {
			f.states[task.Name] = &followed{task: task, dir: dir, nextLook: time.Now()}
		} else {
			complete = false
		}
	}
	for name, s := range gone { // perhaps another member has destroyed it
		if inUse := &f.copies.statusOf(name).inUse; inUse.TryLock() {
			_, _ = f.copies.VersionOfCopy(ctx, name, s.dir, statefile.State{}) // or else when a task has that name again
			inUse.Unlock()
			delete(f.states, name)
		}
	}
	return complete
}

func stateKeyOf(s *followed) string { return backend.ConsulKey(s.dir.Backend().Consul, s.task.Name) }

func (f *follower) ledgerOf(s *followed) store.LedgerStore {
	return f.locator.LedgerStore(s.task, s.dir, nil)
}

func describeFile(s *followed) string {
	info, err := os.Stat(s.dir.LocalStateFile())
	if err != nil {
		return ""
	}
	return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
}

// changed returns the states that need a look.
func (f *follower) changed(ctx context.Context) (due []*followed, err error) {
	inConsul := f.locator.Config.Driver.Backend.Consul != nil
	stateIndexes, ledgerIndexes := map[string]uint64{}, map[string]uint64{}
	for _, s := range f.states {
		ledgerIndexes[f.ledgerOf(s).Key()] = s.ledgerIndex
		if inConsul {
			stateIndexes[stateKeyOf(s)] = s.stateIndex
		}
	}
	var states map[string]bool
	if inConsul {
		if states, err = f.locator.States.Changed(ctx, stateIndexes); err != nil {
			return nil, err
		}
	}
	ledgers, err := f.locator.Own.Changed(ctx, ledgerIndexes)
	if consul.UnlessDenied(err) != nil { // such a token keeps its ledgers in files
		return nil, err
	}
	for _, s := range f.states {
		isDue := !s.nextLook.IsZero() && time.Now().After(s.nextLook) || ledgers[f.ledgerOf(s).Key()]
		if inConsul {
			isDue = isDue || states[stateKeyOf(s)]
		} else if !f.needsTerraform() {
			isDue = isDue || describeFile(s) != s.file
		}
		if isDue {
			due = append(due, s)
		}
	}
	return due, nil
}

// lookAt reads one state, and writes it back or tells of its loss. It leaves the state alone while a run here has it.
func (f *follower) lookAt(ctx context.Context, s *followed) {
	inUse := &f.copies.statusOf(s.task.Name).inUse
	begun := time.Now()
	if begun.Before(s.skipUntil) {
		s.nextLook = s.skipUntil
		return
	}
	if !inUse.TryLock() {
		s.nextLook = begun
		return
	}
	seen, err := f.observe(ctx, s)
	inUse.Unlock()
	if seen != nil && seen.InRun {
		s.skipUntil = time.Now().Add(min(10*time.Since(begun), followPause))
	}
	isMended := err == nil && f.copies.MayWriteBack(seen)
	if isMended {
		if err = f.host.WriteBack(ctx, s.task, seen.Known); err == nil { // the next look tells of it
			s.nextLook = time.Now()
			return
		}
	}

	s.nextLook = time.Time{}
	if err != nil || seen.IsLostByConsul() { // a member may come, or a lock go
		s.nextLook, s.failures = time.Now().Add(min(time.Second<<min(s.failures/10, 6), listPause)), s.failures+1
	} else {
		s.failures = 0
	}
	if err != nil {
		f.host.Log.Debug("a state could not be followed", "task", s.task.Name, "error", err)
	}
	if seen != nil {
		s.isRestored = s.isRestored || !seen.ledger.Restored.IsZero()
		f.tell(s, f.newsOf(s, seen, isMended))
	}
}

// observe reads a state and its ledger. If that is the state to go on from, it brings the copy up to date.
func (f *follower) observe(ctx context.Context, s *followed) (*Observation, error) {
	if err := f.noteIndexes(ctx, s); err != nil {
		return nil, err
	}
	seen, err := f.copies.readWitness(ctx, s.task.Name, s.dir)
	if err != nil {
		return nil, err
	}
	ledgers := f.ledgerOf(s)
	ledger, err := ledgers.Follow(ctx)
	if err != nil {
		return nil, err
	}
	s.ledgerWentBack, s.isRenamed = ledgers.WentBack(), ledger.RenamedTo != ""
	if s.job, err = f.lastJob(ctx, s); err != nil {
		return nil, err
	}
	if f.needsTerraform() {
		return seen, nil
	}
	if err := f.copies.readStateAndCopy(ctx, seen, ledger); err != nil {
		return nil, err
	}
	if recovery.LostState(recovery.Task{}, seen.Facts()) != nil {
		seen.Known, err = f.Known(ctx, s.task.Name)
		return seen, err
	}

	// A state that no run has accepted is not copied, and an errored.tfstate is judged by the copy that its run began with.
	isOf := func(version *state.StateVersion) bool {
		return version != nil && version.Lineage == seen.Backend.Lineage
	}
	if s.dir.Backend().Consul == nil || !seen.Backend.Exists() || !isOf(seen.Ledger) && !isOf(seen.Copy) || s.dir.SecureErrored() {
		return seen, nil
	}
	if !isOf(seen.Copy) || seen.Copy.Serial < seen.Backend.Serial {
		if err := s.dir.FollowCopy(seen.Backend); err != nil {
			return seen, err
		}
	}
	return seen, f.copies.noteCopy(ctx, seen, *recovery.VersionOf(seen.Backend))
}

// noteIndexes notes the indexes of a ledger and its state, or the time of a local one, before they are read.
func (f *follower) noteIndexes(ctx context.Context, s *followed) (err error) {
	if s.dir.Backend().Consul != nil {
		s.stateIndex, err = f.locator.States.ModifyIndex(ctx, stateKeyOf(s))
	} else if !f.needsTerraform() {
		s.file = describeFile(s)
	}
	if err != nil {
		return err
	}
	s.ledgerIndex, err = f.locator.Own.ModifyIndex(ctx, f.ledgerOf(s).Key())
	return consul.UnlessDenied(err)
}

// lastJob returns when -once acted on a task's device, if no daemon has since. A job says so before it writes the ledger.
func (f *follower) lastJob(ctx context.Context, s *followed) (time.Time, error) {
	shared := store.SharedMemory{DB: f.locator.MemoryPlace(s.task, s.dir.Backend())}
	if shared.DB == nil || f.copies.Members != nil { // a cluster lends its tasks to a job
		return time.Time{}, nil
	}
	switch stamp, err := shared.Stamp(ctx); {
	case stamp.ByJob:
		return stamp.Acted, nil
	case errors.Is(err, store.ErrDamaged): // the next run writes another
		return time.Time{}, nil
	default:
		return time.Time{}, consul.UnlessDenied(err)
	}
}

// newsOf returns nil while all is well. isMended means that this host is writing the state back.
func (f *follower) newsOf(s *followed, seen *Observation, isMended bool) *workspace.StateNews {
	facts := seen.Facts()
	lost := recovery.LostState(f.host.Subject(seen.task), facts)
	switch {
	case seen.moved != nil:
		return &workspace.StateNews{ID: "moved", Conflict: f.host.Redactor.Error(failure.From(seen.moved, failure.StateConflict)), ByOthers: true}
	case lost == nil && seen.ledger.Restored.IsZero():
		return s.otherNews()
	case lost == nil:
		return &workspace.StateNews{ID: seen.ledger.Restored.String()}
	case isMended, f.copies.AwaitsWriteBack(seen):
		return &workspace.StateNews{ID: "lost by Consul"}
	}
	errored, _ := os.ReadFile(seen.dir.ErroredFile())
	lost.Subject = facts.Subject(errored)
	return &workspace.StateNews{ID: lost.Subject, Conflict: f.host.Redactor.Error(lost)}
}

// otherNews is what shows with no look at the state. A run that begins as Consul loses its data
// can tell the instances that were lost from those that leave later.
func (s *followed) otherNews() *workspace.StateNews {
	switch {
	case s.isRenamed:
		return &workspace.StateNews{ID: "renamed"}
	case s.isUnlisted:
		return &workspace.StateNews{ID: "unlisted"}
	case s.ledgerWentBack:
		return &workspace.StateNews{ID: "ledger lost by Consul"}
	case !s.job.IsZero():
		return &workspace.StateNews{ID: "applied by a job at " + s.job.String(), Job: s.job}
	}
	return nil
}

// tell passes on news that differs from the last. Whatever it is, it also says whether a job or a new name has had the device.
func (f *follower) tell(s *followed, news *workspace.StateNews) {
	if news != nil && (s.isRenamed || !s.job.IsZero()) {
		news.ByOthers = true
	}
	if (news == nil) != (s.news == nil) || news != nil && (news.ID != s.news.ID || news.ByOthers && !s.news.ByOthers) {
		s.news = news
		f.Tell(s.task.Name, news)
	}
}

// lookAtListing takes one Terraform for all tasks, and so sees a state that is gone, but none that has gone back.
func (f *follower) lookAtListing(ctx context.Context) {
	var before []string
	for name, s := range f.states { // first, so that a state that is made meanwhile does not look lost
		if files.Exists(s.dir.CopyFile()) {
			before = append(before, name)
		}
	}
	if len(before) == 0 {
		return
	}
	names, err := f.locator.StateNames(ctx)
	if err != nil {
		return // a run says what is wrong with the backend
	}
	for _, name := range before {
		s := f.states[name]
		if _, isListed := slices.BinarySearch(names, name); isListed || name == backend.DefaultWorkspace {
			s.isUnlisted = false
		} else if copied := workdir.ReadState(s.dir.CopyFile()); copied.Exists() && recovery.VersionOf(copied).Resources > 0 {
			s.isUnlisted = true
		}
		f.tell(s, s.otherNews())
	}
}
