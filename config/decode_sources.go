package config

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/filter"
	"github.com/lockstep-sync/lockstep/internal/sorted"
)

// decodeSources reads what a task watches: its condition and its inputs.
func (t *Task) decodeSources(b *block, legacy map[string]NamedService) {
	conditions := 0
	b.eachLabelled("condition", []string{"services", "catalog-services", "consul-kv", "schedule", "nodes", "intentions"}, func(kind string, b *block) {
		if conditions++; conditions > 1 {
			b.errorf(b.at, "a task has only one condition")
		}
		t.Condition = decodeCondition(kind, b)
	})
	b.eachLabelled("module_input", []string{"services", "consul-kv", "nodes", "intentions"}, func(kind string, b *block) {
		input, passed := &t.ModuleInput, Condition{}
		if t.Condition.UseAsModuleInput {
			passed = t.Condition
		}
		var taken bool
		switch kind {
		case "services":
			taken, input.Services = input.Services != nil || passed.Services != nil, decodeServices(b)
		case "consul-kv":
			taken, input.ConsulKV = input.ConsulKV != nil || passed.ConsulKV != nil, decodeConsulKV(b)
		case "nodes":
			taken, input.Nodes = input.Nodes != nil || passed.Nodes != nil, decodeNodes(b)
		default:
			taken, input.Intentions = input.Intentions != nil || passed.Intentions != nil, decodeIntentions(b)
		}
		if taken {
			b.errorf(b.at, "the task already has a source for %s; each variable has only one", kind)
		}
	})
	t.decodeLegacyList(b, legacy)
}

func decodeCondition(kind string, b *block) Condition {
	var c Condition
	if kind == "schedule" {
		c.Schedule = &Schedule{}
		b.cron(&c.Schedule.Cron)
		return c
	}

	c.UseAsModuleInput = true
	b.rename("source_includes_var", "use_as_module_input")
	b.boolean("use_as_module_input", &c.UseAsModuleInput)
	switch kind {
	case "services":
		c.Services = decodeServices(b)
	case "consul-kv":
		c.ConsulKV = decodeConsulKV(b)
	case "nodes":
		c.Nodes = decodeNodes(b)
	case "intentions":
		c.Intentions = decodeIntentions(b)
	default:
		catalog := &CatalogServices{}
		var set bool
		if catalog.Regexp, set = b.serviceRegexp(); !set {
			b.errorf(b.at, "%s needs regexp", b.name)
		}
		b.text("datacenter", &catalog.Datacenter)
		b.text("namespace", &catalog.Namespace)
		b.dictionary("node_meta", &catalog.NodeMeta)
		c.CatalogServices = catalog
	}
	return c
}

func decodeServices(b *block) *Services {
	s := &Services{}
	b.list("names", &s.Names)
	if expression, set := b.serviceRegexp(); set && (expression != "" || len(s.Names) == 0) {
		s.Regexp = &expression
	}
	switch {
	case s.Regexp != nil && len(s.Names) > 0:
		b.errorf(b.where("regexp"), "%s takes names or regexp, not both", b.name)
	case s.Regexp == nil && len(s.Names) == 0:
		b.errorf(b.at, "%s needs names or regexp", b.name)
	case slices.Contains(s.Names, ""):
		b.errorf(b.where("names"), "names holds an empty name")
	}
	s.decode(b)
	b.text("peer", &s.Peer)
	b.list("datacenters", &s.Datacenters)
	s.Datacenters = sorted.Set(s.Datacenters)
	switch {
	case slices.Contains(s.Datacenters, ""):
		b.errorf(b.where("datacenters"), "datacenters holds an empty name")
	case len(s.Datacenters) > 0 && (s.Datacenter != "" || s.Peer != ""):
		b.errorf(b.where("datacenters"), "datacenters goes with neither datacenter nor peer")
	case s.Peer != "" && s.Regexp != nil:
		b.errorf(b.where("peer"), "a peer's services are asked for by names, and not by regexp")
	}
	s.decodeOwnScopes(b)
	return s
}

// decodeOwnScopes reads the form in which the API shows older service blocks that differ.
// A name that is listed twice takes its blocks in order.
func (s *Services) decodeOwnScopes(services *block) {
	services.each("service", func(b *block) {
		var service NamedService
		b.required("name", &service.Name)
		service.decode(b)
		for i, name := range s.Names {
			if _, taken := s.Legacy[i]; name == service.Name && !taken {
				s.setLegacy(i, service)
				return
			}
		}
		b.errorf(b.at, "names has no entry for the service %q; add one, or remove the service", service.Name)
	})
	if s.Legacy != nil && (len(s.Datacenters) > 0 || !reflect.ValueOf(s.ServiceScope).IsZero()) {
		services.errorf(services.where("service"), "with service, each service has its own filter, datacenter, namespace and cts_user_defined_meta, and there is no peer or datacenters")
	}
}

func (s *Services) setLegacy(index int, service NamedService) {
	if s.Legacy == nil {
		s.Legacy = map[int]NamedService{}
	}
	s.Legacy[index] = service
}

func decodeNodes(b *block) *Nodes {
	nodes := &Nodes{Filter: b.filter()}
	b.text("datacenter", &nodes.Datacenter)
	return nodes
}

func decodeIntentions(b *block) *Intentions {
	intentions := &Intentions{}
	b.text("source_regexp", &intentions.Source)
	b.checkRegexps("source_regexp", intentions.Source)
	b.text("destination_regexp", &intentions.Destination)
	b.checkRegexps("destination_regexp", intentions.Destination)
	b.text("datacenter", &intentions.Datacenter)
	b.text("namespace", &intentions.Namespace)
	return intentions
}

func (s *ServiceScope) decode(b *block) {
	s.Filter = b.filter()
	_, _, err := filter.ForConsul(s.Filter)
	b.checkFilter(err)
	b.text("datacenter", &s.Datacenter)
	b.text("namespace", &s.Namespace)
	b.dictionary("cts_user_defined_meta", &s.UserDefinedMeta)
}

func (b *block) checkFilter(err error) {
	if err != nil {
		b.errorf(b.where("filter"), "filter can't be used: %v", err)
	}
}

func decodeConsulKV(b *block) *ConsulKV {
	kv := &ConsulKV{}
	b.required("path", &kv.Path)
	b.boolean("recurse", &kv.Recurse)
	b.text("datacenter", &kv.Datacenter)
	b.text("namespace", &kv.Namespace)
	if strings.Trim(kv.Path, "/") == "" && kv.Path != "" && !kv.Recurse {
		b.errorf(b.where("path"), "path names no key; set recurse to take every key")
	}
	return kv
}

// decodeLegacyServices reads the top-level service blocks, by id or else name.
func decodeLegacyServices(top *block) map[string]NamedService {
	services := map[string]NamedService{}
	top.each("service", func(b *block) {
		b.warnf(b.at, "service blocks are an older form; put their settings in the task's condition or module_input")
		var (
			service         NamedService
			id, description string
		)
		b.required("name", &service.Name)
		b.text("id", &id)
		b.text("description", &description)
		service.decode(b)
		id = cmp.Or(id, service.Name)
		if _, taken := services[id]; taken {
			b.errorf(b.at, "there is already a service %q; give one of them an id", id)
		}
		services[id] = service
	})
	return services
}

// decodeLegacyList reads task.services: a condition, or an input beside one.
func (t *Task) decodeLegacyList(b *block, legacy map[string]NamedService) {
	list := &Services{}
	if b.list("services", &list.Names); len(list.Names) == 0 {
		return
	}
	b.warnf(b.where("services"), `task.services is the older form of condition "services" or module_input "services"`)
	for i, entry := range list.Names {
		if entry == "" {
			b.errorf(b.where("services"), "services holds an empty name")
		}
		if service, ok := legacy[entry]; ok {
			list.setLegacy(i, service)
		}
	}
	switch {
	case t.Condition == (Condition{}) && t.ModuleInput.Services == nil:
		t.Condition = Condition{Services: list, UseAsModuleInput: true}
	case t.Condition.Services != nil || t.ModuleInput.Services != nil:
		b.errorf(b.where("services"), "the task already has a source for services; each variable has only one")
	default:
		t.ModuleInput.Services = list
	}
}
