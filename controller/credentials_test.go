package controller

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/secrets"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// fakeSecret stands in for all that a task's templates read.
type fakeSecret struct {
	value  string   // once it is set, the trace shows each use
	leases []string // what the next refusals find: new or old
}

type fakeUse struct {
	*world
	value string
}

func (w *world) resolve(_ context.Context, providers []config.Provider) ([]config.Provider, secretsUse, error) {
	use := fakeUse{world: w}
	w.change(func() { use.value = w.secret.value })
	use.show("read")
	return providers, use, nil
}

func (u fakeUse) show(what string) {
	if u.value != "" {
		u.trace.add(called, "%s the secret %s", what, u.value)
	}
}

func (u fakeUse) TooNew() bool { return false }
func (u fakeUse) Worked()      {}
func (u fakeUse) Release()     { u.show("release") }

func (u fakeUse) Refused() (refusal secrets.Refusal) {
	u.change(func() {
		if leases := u.secret.leases; len(leases) > 0 {
			refusal, u.secret.leases = map[string]secrets.Refusal{"new": secrets.TooNew, "old": secrets.Replaced}[leases[0]], leases[1:]
		}
	})
	return refusal
}

func (u fakeUse) AwaitChange(ctx context.Context) (changed bool) {
	for u.value != "" && !changed && wait.Sleep(ctx, 2*time.Second) {
		u.change(func() { changed = u.secret.value != u.value })
	}
	return changed
}

func TestAPreviewGivesANewLeaseTime(t *testing.T) {
	for _, c := range []struct {
		leases   []string
		refusals int
		tries    []time.Duration // in seconds
		want     failure.Code
	}{
		{nil, 1, []time.Duration{0}, failure.ProviderAuth},
		{[]string{"old", "new"}, 2, []time.Duration{0, 4, 12}, ""},
		{slices.Repeat([]string{"new"}, 9), 9, []time.Duration{0, 4, 12, 28}, failure.ProviderAuth},
	} {
		synctest.Test(t, func(t *testing.T) {
			w, begun := &world{secret: fakeSecret{leases: c.leases}}, time.Now()
			faults := slices.Repeat([]failure.Code{failure.ProviderAuth}, c.refusals)
			var tries []time.Duration
			held := credentials{resolve: w.resolve}
			err := held.retryForLease(t.Context(), func() attempt.Done {
				_, err := held.read(t.Context(), nil)
				tries = append(tries, time.Since(begun)/time.Second)
				return attempt.Done{Err: failure.From(errors.Join(err, next(&faults)), failure.HostError)}
			}).Err
			if failure.CodeOf(err) != c.want || !slices.Equal(tries, c.tries) {
				t.Errorf("with the leases %v, it planned at %d and ended with %v", c.leases, tries, err)
			}
		})
	}
}
