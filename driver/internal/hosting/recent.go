package hosting

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

const (
	// MaxLag is how long after its create an object may be hidden from a read.
	MaxLag  = 15 * time.Second
	lagPoll = time.Second
	// maxUnread bounds the ledger.
	maxUnread = 2000
)

// RecentObjects knows the objects that were made a moment ago, and that no read has found yet.
// Many APIs can't show such an object, and Terraform would take it for gone and make another.
// It is safe for concurrent use.
type RecentObjects struct {
	mu     sync.Mutex
	unread map[string]time.Time // when each was created, by its name
	// Some objects share a name. These count them, among those that a state had and those made since.
	stored func() map[string]int
	made   map[string]int
}

// NewRecentObjects returns one that knows none. Call Load before a provider is started.
func NewRecentObjects() *RecentObjects { return &RecentObjects{unread: map[string]time.Time{}} }

// Load adds the objects that earlier runs have made, as Unread returned them.
func (r *RecentObjects) Load(unread map[string]time.Time, current statefile.State) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.Copy(r.unread, unread)
	r.made, r.stored = map[string]int{}, sync.OnceValue(func() map[string]int {
		counts := map[string]int{}
		for _, o := range current.Objects {
			counts[NameOfStored(o)]++
		}
		return counts
	})
}

// Unread forgets the objects that are no longer recent, and returns when each of the rest was made, by its name.
func (r *RecentObjects) Unread() map[string]time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	for age := MaxLag; ; age /= 2 {
		maps.DeleteFunc(r.unread, func(_ string, at time.Time) bool { return time.Since(at).Abs() > age })
		if len(r.unread) <= maxUnread {
			return maps.Clone(r.unread)
		}
	}
}

// read asks the provider again and again for a recent object that it does not find.
func (r *RecentObjects) read(ctx context.Context, e providerhost.Exchange, ask providerhost.Ask) (providerhost.Answer, error) {
	name := objectName(e.Type, object.FromMessagePack(e.Prior))
	made := r.madeAt(name)
	giveUp := time.Now().Add(min(MaxLag, time.Until(made.Add(MaxLag)))) // another host's clock may be ahead
	for {
		answer, err := ask()
		switch {
		case err != nil || len(answer.Errors) > 0 || time.Now().After(giveUp):
			return answer, err
		case answer.State != nil:
			r.NoteShown(name)
			return answer, nil
		case !wait.Sleep(ctx, lagPoll):
			return answer, context.Cause(ctx)
		}
	}
}

// objectName is a digest, since an ID may be a secret. Objects with neither an ID nor a name all share one.
func objectName(resourceType string, o object.Object) string {
	sum := sha256.Sum256([]byte(resourceType + " " + o.Label()))
	return fmt.Sprintf("%x", sum[:6])
}

// NameOfStored is the name that an object of a state has in Unread.
func NameOfStored(o statefile.Object) string {
	return objectName(o.Type(), object.FromJSON(o.Attributes))
}

func (r *RecentObjects) madeAt(name string) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.unread[name]
}

// NoteMade records when an object was created.
func (r *RecentObjects) NoteMade(resourceType string, o object.Object, at time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if name := objectName(resourceType, o); at.After(r.unread[name]) {
		r.unread[name] = at
		r.made[name]++
	}
}

// NoteShown ends the wait for an object that a read has found, unless another of its name may be the new one.
func (r *RecentObjects) NoteShown(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stored()[name]+r.made[name] <= 1 {
		delete(r.unread, name)
	}
}

// NoteStored is NoteMade for an object of a state, unless the host has noted that already.
func (r *RecentObjects) NoteStored(stored statefile.Object, at time.Time) {
	if r.madeAt(NameOfStored(stored)).IsZero() {
		r.NoteMade(stored.Type(), object.FromJSON(stored.Attributes), at)
	}
}

// Forget keeps a read from waiting for an object, however new it is.
func (r *RecentObjects) Forget(stored statefile.Object) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.unread, NameOfStored(stored))
}
