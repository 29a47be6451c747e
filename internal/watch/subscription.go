package watch

import (
	"regexp"

	"github.com/lockstep-sync/lockstep/config"
)

// Subscription is one task's share of the watches.
type Subscription struct {
	watcher *Watcher
	wake    func()
	sources []source
	watches map[query]*watch
	epoch   int           // the Watcher's, when the task last trusted its data
	rewinds map[query]int // of each watch, when the task last trusted it
}

// source is a condition or a module input.
type source struct {
	triggers bool
	visible  bool // to the module

	// Either these give the queries...
	named []config.NamedService
	keys  *query
	// ...or the names that match in a catalog listing do.
	catalog   *query
	pattern   *regexp.Regexp
	instances *config.ServiceScope // nil where the names themselves are wanted
}

// Subscribe starts watching for a task. wake is called whenever Read may have
// something new to say; it must not block, nor call the Watcher.
func (w *Watcher) Subscribe(task config.Task, wake func()) *Subscription {
	s := &Subscription{watcher: w, wake: wake, watches: map[query]*watch{}, rewinds: map[query]int{}}
	add := func(src source, services *config.Services, catalog *config.CatalogServices, kv *config.ConsulKV) {
		switch {
		case services != nil && services.Regexp != nil:
			src.catalog = new(catalogQuery(services.Datacenter, services.Namespace, nil))
			src.pattern, src.instances = regexp.MustCompile(*services.Regexp), &services.ServiceScope
		case services != nil:
			src.named = services.Named()
		case catalog != nil:
			src.catalog = new(catalogQuery(catalog.Datacenter, catalog.Namespace, catalog.NodeMeta))
			src.pattern = regexp.MustCompile(catalog.Regexp)
		case kv != nil:
			src.keys = new(keyQuery(kv, w.kvNamespace))
		default:
			return
		}
		s.sources = append(s.sources, src)
	}
	condition := task.Condition
	add(source{triggers: true, visible: condition.UseAsModuleInput}, condition.Services, condition.CatalogServices, condition.ConsulKV)
	add(source{visible: true}, task.ModuleInput.Services, nil, nil)
	add(source{visible: true}, nil, nil, task.ModuleInput.ConsulKV)

	w.mu.Lock()
	defer w.mu.Unlock()
	s.epoch = w.epoch
	s.follow()
	return s
}

// Close ends the watches that no other task needs.
func (s *Subscription) Close() {
	s.watcher.mu.Lock()
	defer s.watcher.mu.Unlock()
	s.sources = nil
	s.follow()
}

func (s *Subscription) changed(q query, before, now *answer) {
	if before != nil && now != nil && before.digest == now.digest {
		return
	}
	if q.kind == kindCatalog {
		s.follow()
	}
	s.wake()
}

// part is one query that a source needs.
type part struct {
	query
	source *source
	meta   map[string]string // cts_user_defined_meta
	answer *answer           // filled in for a Reading
	names  []string          // of a catalog listing: those that match, sorted
}

// parts lists the queries that the sources need, as far as the catalog is known.
func (s *Subscription) parts() []part {
	var parts []part
	for i := range s.sources {
		src := &s.sources[i]
		for _, service := range src.named {
			parts = append(parts, part{query: serviceQuery(service.Name, service.ServiceScope), source: src, meta: service.UserDefinedMeta})
		}
		if src.keys != nil {
			parts = append(parts, part{query: *src.keys, source: src})
		}
		if src.catalog == nil {
			continue
		}
		var names []string
		if listing := s.watches[*src.catalog]; listing != nil && listing.answer != nil {
			for name := range listing.answer.catalog {
				if src.pattern.MatchString(name) {
					names = append(names, name)
				}
			}
		}
		names = sorted(names)
		parts = append(parts, part{query: *src.catalog, source: src, names: names})
		if src.instances != nil {
			for _, name := range names {
				parts = append(parts, part{query: serviceQuery(name, *src.instances), source: src, meta: src.instances.UserDefinedMeta})
			}
		}
	}
	return parts
}

// follow brings the subscription's watches in line with its parts.
func (s *Subscription) follow() {
	for _, src := range s.sources {
		if src.catalog != nil {
			s.need(*src.catalog) // first, since another task may have its answer already
		}
	}
	needed := map[query]bool{}
	for _, p := range s.parts() {
		needed[p.query] = true
		s.need(p.query)
	}
	for q, shared := range s.watches {
		if !needed[q] {
			delete(s.watches, q)
			delete(s.rewinds, q)
			s.watcher.detach(shared, s)
		}
	}
}

func (s *Subscription) need(q query) {
	if s.watches[q] == nil {
		s.watches[q] = s.watcher.attach(q, s)
		s.rewinds[q] = s.watches[q].rewinds
	}
}
