package state

import (
	"context"
	"errors"
	"time"
)

// SetMember is a service for which a task_set has made a task. It is kept in Consul,
// so that any host knows of a task whose service went while no daemon ran.
type SetMember struct {
	Set     string    `json:"set"`
	Service string    `json:"service"` // as it was spelt when the task was made, whose name comes from it
	Task    string    `json:"task"`
	Index   uint64    `json:"index"`         // of a catalog that had the service
	Gone    time.Time `json:"gone,omitzero"` // since when the catalog has lacked it
	// Dropped is when the task was. A record that is merely missing drops nothing: Consul may have lost it.
	Dropped   time.Time `json:"dropped,omitzero"`
	Destroyed bool      `json:"destroyed,omitempty"` // before that
	// SkipsProxies is false in the record of an earlier release, whose task goes on taking them.
	SkipsProxies bool `json:"skips_proxies,omitempty"`
}

const membersPrefix = "sets/"

func memberKey(task string) string { return membersPrefix + task + "/member" }

// SaveSetMembers stores some.
func (s *Store) SaveSetMembers(ctx context.Context, members ...SetMember) error {
	var writes []write
	for _, m := range members {
		writes = append(writes, write{memberKey(m.Task), encode(m)})
	}
	if len(writes) == 0 {
		return nil
	}
	return s.db.commit(ctx, writes)
}

// ForgetSetMember removes the record of a task that was dropped.
func (s *Store) ForgetSetMember(ctx context.Context, task string) error {
	return s.db.commit(ctx, []write{{key: memberKey(task)}})
}

// SetMember returns one task's record, which is empty if there is none.
func (s *Store) SetMember(ctx context.Context, task string) (SetMember, error) {
	member, err := loadOrZero[SetMember](ctx, s.db, memberKey(task))
	if errors.Is(err, ErrDamaged) {
		return SetMember{}, nil
	}
	return member, err
}

// SetMembers returns those of all sets, by task. A damaged record counts as none.
func (s *Store) SetMembers(ctx context.Context) (map[string]SetMember, error) {
	values, err := s.db.list(ctx, membersPrefix)
	members := make(map[string]SetMember, len(values))
	for _, value := range values {
		if m, err := decode[SetMember](value); err == nil {
			members[m.Task] = m
		}
	}
	return members, err
}

// AwaitSetMembers is AwaitOverrides for the members of sets.
func (s *Store) AwaitSetMembers(ctx context.Context, index uint64) (uint64, error) {
	return s.await(ctx, membersPrefix, index)
}
