package controller

import (
	"context"
	"testing"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/limit"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestHungRunsMakeWayOnlyForTasksOfOtherDevices(t *testing.T) {
	firewall, balancer := config.Task{Providers: []string{"panos"}}, config.Task{Providers: []string{"bigip"}}
	for size, otherRuns := range map[int]bool{1: false, 2: true} {
		all := newSlots(size)
		mayRun := func(task config.Task) bool {
			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			s := slot{of: all}
			defer s.free()
			return s.take(ctx, task, limit.Wish{Waiting: func(string) { giveUp() }}) == nil
		}
		hung := make([]slot, size)
		for i := range hung {
			hung[i].of = all
			testenv.Must(t, hung[i].take(t.Context(), firewall, limit.Wish{}))
		}
		before := mayRun(balancer)
		for i := range hung {
			hung[i].standAside()
		}
		if before || mayRun(balancer) != otherRuns || mayRun(firewall) {
			t.Errorf("with %d slots: before, another device's task could run: %v; then %v, and the same device's %v", size, before, mayRun(balancer), mayRun(firewall))
		}
		hung[0].free()
		if !mayRun(firewall) {
			t.Errorf("with %d slots, the one that was freed is not free", size)
		}
	}
}
