package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// Info says who holds a lock. Terraform shows it to whoever is kept waiting.
type Info struct {
	ID        string // the session
	Operation string
	Info      string
	Who       string
	Version   string
	Created   time.Time
	Path      string
}

func (i Info) String() string {
	if i.Who == "" {
		return "a holder that left no lock info (session " + i.ID + ")"
	}
	return fmt.Sprintf("%s since %s (%s)", i.Who, i.Created.UTC().Format(time.RFC3339), strings.TrimSpace(i.Operation+" "+i.Info))
}

// Request asks for a lock.
type Request struct {
	Base    string // the state's key
	Info    Info
	Timeout time.Duration
	// Waiting, if set, is told each new reason for a wait.
	Waiting func(*failure.Error)
	// Dead, if set, reports whether nothing can still be running under a session.
	// The lock of such a session is taken over at once.
	Dead func(session string) bool
	// Unwatched saves the lock a blocking query of its own. Its loss is then seen
	// only with its session's, or by a fenced write.
	Unwatched bool
}

// Acquire takes a lock, waiting for its holder or for a lock-delay. It may
// return one although ctx has just ended.
func (s *Session) Acquire(ctx context.Context, r Request) (*Lock, error) {
	ctx, cancel := wait.Either(ctx, s.ctx)
	defer cancel()

	deadline := time.Now().Add(r.Timeout)
	var index uint64
	var told string
	for blockFor := time.Duration(0); ; {
		pair, next, err := s.Get(ctx, lockKey(r.Base), Block{index, blockFor})
		var obstacle *failure.Error
		if err == nil {
			var lock *Lock
			if lock, obstacle, err = s.try(ctx, r, pair); lock != nil {
				return lock, nil
			}
		}
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err != nil:
			return nil, consul.ExplainKeys(err, "reading "+lockKey(r.Base), r.Base)
		case obstacle == nil: // the key has just changed
			index = 0
			continue
		case !time.Now().Before(deadline):
			return nil, obstacle.With("waited %s", r.Timeout)
		case r.Waiting != nil && obstacle.Message != told:
			told = obstacle.Message
			r.Waiting(obstacle)
		}
		// The end of a lock-delay changes no key, nor does a predecessor's death.
		index, blockFor = next, max(min(time.Until(deadline), 2*time.Second), time.Millisecond)
		if obstacle.Code == failure.LockDelay {
			blockFor = min(blockFor, 250*time.Millisecond)
		}
	}
}

// try returns the lock, or what stands in its way, or neither if it is worth
// looking again at once.
func (s *Session) try(ctx context.Context, r Request, pair *api.KVPair) (*Lock, *failure.Error, error) {
	key := lockKey(r.Base)
	switch {
	case pair != nil && pair.Flags != api.LockFlagValue:
		return nil, nil, foreignKey(pair)
	case pair == nil || pair.Session == "" || pair.Session == s.ID:
	case r.Dead != nil && r.Dead(pair.Session):
		return nil, nil, s.clear(ctx, r.Base, pair.Session)
	default:
		holder := s.holder(ctx, r.Base, pair.Session)
		return nil, failure.New(failure.LockHeld, "the state is locked by %s", holder).With("%s is held by session %s", key, pair.Session), nil
	}

	r.Info.ID, r.Info.Path, r.Info.Created = s.ID, r.Base, time.Now().UTC()
	info, err := json.Marshal(r.Info)
	if err != nil {
		return nil, nil, err
	}
	// A request that is cut off may be granted after the attempt to undo it, so
	// its answer is awaited a little past ctx.
	asking, stop := wait.Linger(ctx, cleanupTimeout)
	defer stop()
	results, err := s.Txn(asking,
		&api.KVTxnOp{Verb: api.KVLock, Key: key, Session: s.ID, Flags: api.LockFlagValue},
		&api.KVTxnOp{Verb: api.KVSet, Key: infoKey(r.Base), Value: info})
	switch {
	case err == nil:
		lock := &Lock{Session: s, base: r.Base}
		lock.ctx, lock.end = context.WithCancelCause(s.ctx)
		if !r.Unwatched {
			lock.watching.Go(func() { lock.watch(results[0].ModifyIndex) })
		}
		return lock, nil, nil
	case strings.Contains(err.Error(), "lock delay"):
		return nil, failure.New(failure.LockDelay, "the lock's last holder died, and Consul is keeping it free for a few seconds").
			With("%s has no session, yet can't be acquired", key), nil
	case strings.Contains(err.Error(), "already held"):
		return nil, nil, nil
	case strings.Contains(err.Error(), "invalid session"):
		s.end(s.lost("Consul did not know the session when the lock was asked for"))
		return nil, nil, context.Cause(s.ctx)
	case !errors.Is(err, ErrRefused):
		// The request may have got through. Left so, the lock would incur a delay.
		parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		_ = s.clear(parting, r.Base, s.ID)
	}
	return nil, nil, consul.ExplainKeys(err, "acquiring "+key, r.Base)
}

func foreignKey(pair *api.KVPair) error {
	return failure.New(failure.LockKeyInvalid, "%s exists and is not a lock", pair.Key).
		With("its flags are %d, and a lock's are %d", pair.Flags, uint64(api.LockFlagValue))
}

func (s Scope) holder(ctx context.Context, base, session string) Info {
	var info Info
	if pair, _, err := s.Get(ctx, infoKey(base), Now); err != nil || pair == nil || json.Unmarshal(pair.Value, &info) != nil {
		info = Info{}
	}
	info.ID = session
	return info
}

// Holder returns who holds a lock, or nil if nobody does.
func (s Scope) Holder(ctx context.Context, base string) (*Info, error) {
	pair, _, err := s.Get(ctx, lockKey(base), Now)
	switch {
	case err != nil || pair == nil:
		return nil, consul.ExplainKeys(err, "reading "+lockKey(base), base)
	case pair.Flags != api.LockFlagValue:
		return nil, foreignKey(pair)
	case pair.Session == "":
		return nil, nil
	}
	return new(s.holder(ctx, base, pair.Session)), nil
}
