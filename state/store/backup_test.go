package store

import (
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

func TestTheHistoryTheAuditAndWhatWasAppliedOutliveAWipe(t *testing.T) {
	c, ctx := newTestCluster(t), t.Context()
	wipe := c.backUp()
	newID := func() string { return uuid.Must(uuid.NewV7()).String() }
	memory := state.Memory{Applied: snapshot.Summary{Digest: "d", Sources: map[string]snapshot.Source{"web": {}}}.WithData(&snapshot.Snapshot{})}
	for _, task := range []string{"web", "deleted"} {
		must(t, c.one.SaveRun(ctx, state.Run{ID: newID(), Task: task}, nil, memory, PutApplied(task, memory)...))
	}
	must(t, c.one.SaveAct(ctx, state.Act{ID: newID()}))
	c.reconcile(c.two)
	must(t, c.two.BackUp(ctx, time.Now()))
	must(t, c.one.Forget(ctx, "deleted"))
	c.reconcile(c.two)
	latest := state.Run{ID: newID(), Task: "web"}
	must(t, c.two.SaveRun(ctx, latest, []byte("output"), memory))

	wipe() // and the first member is lost with it
	c.reconcile(c.two)
	must(t, c.two.RestoreBackup(ctx, time.Now()))
	for task, want := range map[string]int{"web": 2, "deleted": 0} {
		runs, err := c.release.Runs(ctx, task, history)
		must(t, err)
		same(t, len(runs), want)
	}
	output, err := c.release.Output(ctx, "web", latest.ID)
	must(t, err)
	acts, err := c.release.Acts(ctx)
	must(t, err)
	restored, err := c.release.Memory(ctx, "web")
	must(t, err)
	same(t, string(output), "output")
	same(t, len(acts), 1)
	same(t, restored.Applied.Data() != nil, true)
}

func TestPausesSetsAndDestroysOutliveALoss(t *testing.T) {
	c, ctx := newTestCluster(t), t.Context()
	shared, err := openBolt(t).Shared(ctx, kv.InConsul(c.scope, "cluster/"))
	must(t, err)
	wipe := c.backUp()
	must(t, shared.SavePause(ctx, state.Pause{ID: "1", Reason: "ended", Labels: map[string]string{"team": "edge"}}))
	restore := c.backUp()
	_, err = shared.DropPauses(ctx, func(state.Pause) bool { return true })
	must(t, err)
	must(t, shared.SavePause(ctx, state.Pause{ID: "2", Reason: "on"}))
	must(t, shared.SaveSetMembers(ctx, state.SetMember{Task: "pool-web"}))
	must(t, shared.SaveDestruction(ctx, "old", state.StateVersion{Lineage: "x", Serial: 5}))

	check := func(s *Store) {
		pauses, err := s.Pauses(ctx)
		must(t, err)
		same(t, len(pauses), 1)
		same(t, pauses[0].Reason, "on")
		members, err := s.SetMembers(ctx)
		must(t, err)
		same(t, len(members), 1)
		for version, want := range map[state.StateVersion]bool{{Lineage: "x", Serial: 4}: true, {Lineage: "x", Serial: 6}: false, {Lineage: "y"}: false} {
			destroyed, err := s.WasDestroyed(ctx, "old", version)
			must(t, err)
			same(t, destroyed, want)
		}
	}
	for _, lose := range []func(){restore, wipe} {
		lose()
		check(shared) // before they are restored
		c.reconcile(shared)
		check(c.release)
	}
}
