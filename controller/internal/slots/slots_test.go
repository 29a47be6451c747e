package slots

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/internal/limit"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var firewall, balancer = config.Task{Providers: []string{"panos"}}, config.Task{Providers: []string{"bigip"}}

// hasRoom reports whether a task would get a slot at once.
func hasRoom(t *testing.T, all *Pool, task config.Task) bool {
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	s := all.NewSlot()
	defer s.Free()
	return s.Take(ctx, task, limit.WaitOptions{Waiting: func(string) { giveUp() }}) == nil
}

// fill takes every slot for runs that print nothing.
func fill(t *testing.T, all *Pool) (runs []*Watchdog) {
	for range all.size {
		s := all.NewSlot()
		testenv.Must(t, s.Take(t.Context(), firewall, limit.WaitOptions{}))
		runs = append(runs, StartWatchdog(s, func(machine.Event) {}))
	}
	return runs
}

func pass(span time.Duration) {
	time.Sleep(span)
	synctest.Wait()
}

func TestHungRunsMakeWayForOtherDevicesAndThenForAll(t *testing.T) {
	for _, size := range []int{1, 4} {
		synctest.Test(t, func(t *testing.T) {
			all := NewPool(size)
			fill(t, all)
			for _, step := range []struct {
				after       time.Duration
				other, same bool
			}{{quietLimit - 1, false, false}, {1, size > 1, false}, {stallLimit - quietLimit - 1, size > 1, false}, {1, true, true}} {
				pass(step.after)
				if other, same := hasRoom(t, all, balancer), hasRoom(t, all, firewall); other != step.other || same != step.same {
					t.Errorf("with %d slots, at step %v: another device's task can run: %v; the same device's: %v", size, step, other, same)
				}
			}
		})
	}
}

func TestARunThatWakesUpCountsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := NewPool(2)
		hung := fill(t, all)
		pass(stallLimit)
		later := fill(t, all)
		for _, run := range hung {
			run.NoteActivity()
		}
		for i, run := range append(later, hung...) {
			run.Pause()
			run.slot.Free()
			if left := 3 - i; hasRoom(t, all, balancer) != (left < all.size) {
				t.Errorf("with %d runs going on, another can begin: %v", left, left >= all.size)
			}
		}
		hung[0].NoteActivity() // output that comes after its end
		pass(stallLimit)
		fill(t, all)
	})
}
