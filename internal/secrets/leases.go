package secrets

import (
	"maps"
	"sync"
	"time"
)

// leases holds dynamic secrets. Each request to Vault would make another, so
// one is used until half of its lease is gone. The zero value is ready for use.
type leases[Secret any] struct {
	mu     sync.Mutex
	byName map[string]lease[Secret]
}

type lease[Secret any] struct {
	secret      Secret
	made, until time.Time
}

func (l *leases[Secret]) get(name string) (secret Secret, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(l.byName, func(_ string, held lease[Secret]) bool { return !now.Before(held.until) })
	held, found := l.byName[name]
	return held.secret, found
}

// drop forgets some secrets, and returns when each was made.
func (l *leases[Secret]) drop(doomed func(name string) bool) (made []time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, held := range l.byName {
		if doomed(name) {
			made = append(made, held.made)
			delete(l.byName, name)
		}
	}
	return made
}

func (l *leases[Secret]) put(name string, secret Secret, seconds int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byName == nil {
		l.byName = map[string]lease[Secret]{}
	}
	l.byName[name] = lease[Secret]{secret: secret, made: time.Now(), until: time.Now().Add(time.Duration(seconds) * time.Second / 2)}
}
