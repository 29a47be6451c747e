// Package audit keeps the record of what operators ask of a daemon: in the store, and in a file if one is set.
package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

const (
	saveLimit = 2 * time.Second
	maxText   = 1000
	// Anybody who can reach the port can cause a denial.
	denialsPerSecond, denialsAtOnce = 1, 200
)

// Log is the record. It is safe for concurrent use.
type Log struct {
	store    *store.Store
	member   string
	redactor *redact.Redactor
	log      hclog.Logger

	mu         sync.Mutex
	file       string
	denials    *rate.Limiter
	unrecorded int
}

// New returns the record in a store. member is empty for a single daemon.
func New(store *store.Store, member string, redactor *redact.Redactor, log hclog.Logger) *Log {
	return &Log{store: store, member: member, redactor: redactor, log: log, denials: rate.NewLimiter(denialsPerSecond, denialsAtOnce)}
}

// UseFile checks that a file can be written, and returns a function that sends the acts there as well. An empty path is none.
func (l *Log) UseFile(path string) (use func(), err error) {
	if err := appendTo(path, nil); err != nil {
		return nil, fmt.Errorf("audit: %w", err)
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.file = path
	}, nil
}

// appendTo opens the file each time, so that it can be rotated.
func appendTo(path string, line []byte) error {
	if path == "" {
		return nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(line)
	return errors.Join(err, file.Sync(), file.Close())
}

// Record keeps an act. If it can't, the daemon's log has the act: an operator is not stopped for that.
func (l *Log) Record(ctx context.Context, act state.Act) {
	act = l.complete(act)
	l.mu.Lock()
	if act.Outcome == state.Forbidden && !l.denials.Allow() {
		l.unrecorded++
		l.mu.Unlock()
		return
	}
	act.Unrecorded, l.unrecorded = l.unrecorded, 0
	line, _ := json.Marshal(act) // it always encodes
	err := appendTo(l.file, append(line, '\n'))
	l.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveLimit)
	defer cancel()
	if err = errors.Join(err, l.store.SaveAct(ctx, act)); err != nil {
		l.log.Error("an act could not be put on record", "error", err, "act", string(line))
	}
}

// complete gives an act its time, and masks and bounds what a caller has written.
func (l *Log) complete(act state.Act) state.Act {
	clean := func(text string) string {
		text = l.redactor.String(text)
		return strings.ToValidUTF8(text[:min(len(text), maxText)], "")
	}
	act.ID, act.Time, act.Member = uuid.Must(uuid.NewV7()).String(), time.Now(), l.member
	act.By, act.Action, act.Task, act.Comment, act.Reason = clean(act.By), clean(act.Action), clean(act.Task), clean(act.Comment), clean(act.Reason)
	act.Details = maps.Clone(act.Details)
	for name, value := range act.Details {
		act.Details[name] = clean(value)
	}
	return act
}
