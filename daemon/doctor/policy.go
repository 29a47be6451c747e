package doctor

import (
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/secrets"
)

// rules maps a rule's kind and name to its policy.
type rules map[[2]string]string

// policies each allow what the ones before do. Listing needs its own under enable_key_list_policy.
var policies = []string{"read", "list", "write"}

func (r rules) allow(kind, name, policy string) {
	if key := [2]string{kind, name}; slices.Index(policies, policy) > slices.Index(policies, r[key]) {
		r[key] = policy
	}
}

// templateCall finds a template's function, and the name that it is given.
var templateCall = regexp.MustCompile("\\b(key(?:OrDefault|Exists)?|ls|tree|safeLs|safeTree|service|connect)\\s+[\"`]([^\"`@|]+)")

// Policy returns the least Consul ACL policy under which cfg works.
func Policy(cfg *config.Config) string {
	r := rules{}
	r.allow("session_prefix", "", "write")
	r.allow("key_prefix", cfg.Consul.OwnPath()+"/", "write")
	if backend := cfg.Driver.Backend.Consul; backend != nil {
		r.allow("key_prefix", backend.Path, "write")
		if backend.FormerPath != "" {
			r.allow("key_prefix", backend.FormerPath, "write")
		}
	}
	if ha := cfg.HighAvailability; ha != nil {
		r.allow("key_prefix", cluster.Prefix(ha), "write")
	}
	if registration := cfg.Consul.Registration; registration.Enabled {
		r.allow("service", registration.ServiceName, "write")
	}
	for _, task := range cfg.Tasks {
		r.allowTask(task)
	}
	for _, set := range cfg.TaskSets {
		r.allow("service_prefix", anchoredPrefix(set.Regexp), "read")
		r.allow("node_prefix", "", "read")
		r.allowTask(set.Template)
	}
	for _, text := range secrets.Templates(cfg.Providers...) {
		for _, match := range templateCall.FindAllStringSubmatch(text, -1) {
			r.allowCall(match[1], match[2])
		}
	}

	var lines []string
	for key, policy := range r {
		lines = append(lines, consul.Rule(key[0], key[1], policy)+"\n")
	}
	if slices.ContainsFunc(cfg.Tasks, usesPeer) {
		lines = append(lines, consul.PeeringRule+"\n")
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

func (r rules) allowCall(function, name string) {
	switch {
	case function == "service" || function == "connect":
		r.allow("service", name[strings.LastIndex(name, ".")+1:], "read") // after any tag
		r.allow("node_prefix", "", "read")
	case strings.HasPrefix(function, "key"):
		r.allow("key", strings.TrimPrefix(name, "/"), "read")
	default:
		r.allow("key_prefix", strings.TrimPrefix(name, "/"), "list")
	}
}

func usesPeer(task config.Task) bool {
	return slices.ContainsFunc(task.ServiceSources(), func(s *config.Services) bool { return s.Peer != "" })
}

func (r rules) allowTask(task config.Task) {
	if usesPeer(task) || task.Condition.Intentions != nil || task.ModuleInput.Intentions != nil {
		r.allow("service_prefix", "", "read")
	}
	if task.Condition.Nodes != nil || task.ModuleInput.Nodes != nil {
		r.allow("node_prefix", "", "read")
	}
	var patterns []string
	for _, services := range task.ServiceSources() {
		if services.Regexp != nil {
			patterns = append(patterns, *services.Regexp)
		}
	}
	if catalog := task.Condition.CatalogServices; catalog != nil {
		patterns = append(patterns, catalog.Regexp)
	}
	for _, pattern := range patterns {
		r.allow("service_prefix", anchoredPrefix(pattern), "read")
	}
	for _, name := range task.ServiceNames() {
		r.allow("service", name, "read")
	}
	if len(patterns)+len(task.ServiceNames()) > 0 {
		r.allow("node_prefix", "", "read")
	}
	for _, kv := range []*config.ConsulKV{task.Condition.ConsulKV, task.ModuleInput.ConsulKV} {
		if kv != nil && kv.Recurse {
			r.allow("key_prefix", strings.TrimPrefix(kv.Path, "/"), "list")
		} else if kv != nil {
			r.allow("key", strings.TrimPrefix(kv.Path, "/"), "read")
		}
	}
}

// anchoredPrefix returns what every name that matches pattern starts with.
func anchoredPrefix(pattern string) string {
	rest, anchored := strings.CutPrefix(pattern, "^")
	expression, err := regexp.Compile(rest)
	if !anchored || err != nil || strings.Contains(rest, "|") {
		return ""
	}
	prefix, _ := expression.LiteralPrefix()
	return prefix
}
