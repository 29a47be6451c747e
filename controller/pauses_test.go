package controller

import (
	"context"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// overtaken has something happen between one answer to a List and its arrival.
type overtaken struct {
	kv.Memory
	meanwhile func()
}

func (o *overtaken) List(ctx context.Context, prefix string) ([]kv.Pair, error) {
	pairs, err := o.Memory.List(ctx, prefix)
	if meanwhile := o.meanwhile; meanwhile != nil {
		o.meanwhile = nil
		meanwhile()
	}
	return pairs, err
}

func TestASlowReadOfThePausesDoesNotUndoANewerOne(t *testing.T) {
	ctx, db := t.Context(), &overtaken{}
	p := &pauses{store: store.New(db, 1), changed: func() {}}
	writeAndRead := func() {
		testenv.Must(t, p.store.SavePause(ctx, state.Pause{ID: "kims"}))
		testenv.Must(t, p.read(ctx))
	}
	writeAndRead()

	// Consul loses the pause, and it is written back while the read that found none is on its way.
	_, err := p.store.DropPauses(ctx, func(state.Pause) bool { return true })
	testenv.Must(t, err)
	db.meanwhile = writeAndRead
	testenv.Must(t, p.read(ctx))
	testenv.Equal(t, "pauses", len(p.all()), 1)
}
