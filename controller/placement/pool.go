package placement

import (
	"maps"
	"slices"
	"sync"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// Pool is some data whose instances can be found by name. It costs nothing
// until somebody asks, since it may hold thousands. A nil Pool is not known.
type Pool struct {
	data  func() *snapshot.Snapshot
	index func() map[string][]string // the keys, by ID and by endpoint
}

// NewPool calls read at most once. That may return nil.
func NewPool(read func() *snapshot.Snapshot) *Pool {
	p := &Pool{data: sync.OnceValue(read)}
	p.index = sync.OnceValue(func() map[string][]string {
		index := make(map[string][]string, 2*len(p.instances()))
		for key, i := range p.instances() {
			endpoint := i.Endpoint()
			index[i.ID], index[endpoint] = append(index[i.ID], key), append(index[endpoint], key)
		}
		return index
	})
	return p
}

// Data returns nil if it is not known.
func (p *Pool) Data() *snapshot.Snapshot {
	if p == nil {
		return nil
	}
	return p.data()
}

func (p *Pool) instances() map[string]snapshot.Instance {
	if data := p.Data(); data != nil {
		return data.Services
	}
	return nil
}

// Instance returns the one with a key.
func (p *Pool) Instance(key string) (snapshot.Instance, bool) {
	i, has := p.instances()[key]
	return i, has
}

func (p *Pool) keys() []string { return slices.Collect(maps.Keys(p.instances())) }

func (p *Pool) find(name string) []string {
	if _, isKey := p.Instance(name); isKey {
		return []string{name}
	} else if p == nil {
		return nil
	}
	return p.index()[name]
}
