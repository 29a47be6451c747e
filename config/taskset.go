package config

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/internal/filter"
)

// TaskSet makes a task for each service that matches its regexp, and has an instance that its tag and filter take.
type TaskSet struct {
	Name                  string
	Regexp, Tag           string
	Datacenter, Namespace string
	Destroys              bool // on_remove = "destroy": a task's resources are destroyed before the task is dropped
	RemoveAfter           time.Duration
	Template              Task   // has no condition, and the set's name and former name
	Filter                string `json:",omitempty"` // so that a set with none keeps its digest

	filter     filter.Filter
	workspaces nameRule // the backend's, for the names of tasks
}

const maxSetName = 100 // which leaves room for a service's

func (c *Config) decodeTaskSets(top *block, blocks map[string]*block) {
	top.eachLabelled("task_set", nil, func(name string, b *block) {
		set := TaskSet{Name: name, RemoveAfter: 10 * time.Minute, workspaces: c.Driver.Backend.Kind().workspaces}
		blockDigest := b.digest()
		for _, setting := range []string{"name", "condition", "services", "working_dir"} {
			b.refuse(setting, "can't be set in a task_set, whose tasks each have their own")
		}
		set.decodeSelection(b)
		onRemove := "keep"
		b.choice("on_remove", &onRemove, "keep", "destroy")
		set.Destroys = onRemove == "destroy"
		b.duration("remove_after", &set.RemoveAfter, 0)
		set.Template = c.decodeTaskSettings(b, name, nil)
		set.Template.Set, set.Template.BlockDigest, set.Template.WorkingDir = name, blockDigest, ""
		c.checkProviders(b, set.Template)
		c.noteTaskSecrets(b)
		c.checkSet(b, set, blocks[name] != nil)
		c.TaskSets, blocks[name] = append(c.TaskSets, set), b
	})
}

func (s *TaskSet) decodeSelection(b *block) {
	count := 0
	b.eachLabelled("for_each", []string{"service"}, func(_ string, b *block) {
		count++
		s.Regexp, _ = b.serviceRegexp()
		b.text("tag", &s.Tag)
		s.Filter = b.filter()
		var err error
		s.filter, err = filter.Parse(s.Filter)
		b.checkFilter(err)
		b.text("datacenter", &s.Datacenter)
		b.text("namespace", &s.Namespace)
		switch {
		case s.Regexp == "" && s.Tag == "" && s.Filter == "":
			b.errorf(b.at, "%s needs regexp, tag or filter", b.name)
		case strings.Contains(s.Tag, `"`):
			b.errorf(b.where("tag"), "Consul can't filter by a tag that holds a double quote")
		}
	})
	if count != 1 {
		b.errorf(b.at, `%s needs one block such as for_each "service" { tag = "lb" }`, b.name)
	}
}

func (c *Config) checkSet(b *block, set TaskSet, nameIsTaken bool) {
	switch {
	case !isTaskName(set.Name) || len(set.Name) > maxSetName:
		b.errorf(b.at, "a set's name starts with a letter or '_', and holds up to %d letters, digits, '_' and '-'; %q does not", maxSetName, set.Name)
	case nameIsTaken:
		b.errorf(b.at, "there is already a task or a set %q", set.Name)
	case set.Template.ModuleInput.Services != nil:
		b.errorf(b.where("module_input"), "the set is the source for services; each variable has only one")
	case set.Template.requiresVariable("service_name"):
		b.errorf(b.where("variables"), "the set gives each of its tasks the variable service_name")
	}
	if former := set.Template.RenamedFrom; mayClash(set.Name, former) {
		b.errorf(b.where("renamed_from"), "a task of the set %q could have the name that another had in %q; rename the set in two steps, by way of a third name", set.Name, former)
	}
	for _, other := range c.TaskSets {
		for _, names := range [][2]string{{other.Name, set.Name}, {other.Template.RenamedFrom, set.Name}, {other.Name, set.Template.RenamedFrom}, {other.Template.RenamedFrom, set.Template.RenamedFrom}} {
			if mayClash(names[0], names[1]) {
				b.errorf(b.at, "the sets %q and %q could give two tasks one name; rename one", names[0], names[1])
			}
		}
	}
}

// mayClash reports whether two sets could give two tasks one name.
func mayClash(a, b string) bool { return strings.HasPrefix(a, b+"-") || strings.HasPrefix(b, a+"-") }

// BeforeRename returns the set under the name that it is renamed from, if it is.
func (s TaskSet) BeforeRename() (_ TaskSet, isRenamed bool) {
	s.Name, s.Template.RenamedFrom = s.Template.RenamedFrom, ""
	return s, s.Name != ""
}

// IsRenamed reports whether a name is one that a task had before a rename, or that a task of a renamed set may have had.
func (c *Config) IsRenamed(name string) bool {
	return slices.ContainsFunc(c.Tasks, func(t Task) bool { return t.RenamedFrom == name }) ||
		slices.ContainsFunc(c.TaskSets, func(s TaskSet) bool { return strings.HasPrefix(name, s.Template.RenamedFrom+"-") })
}

// MemberFilter is the Consul filter for the instances that make a service a member of the set.
// It ignores their health, or a service whose checks fail would lose its task.
func (s TaskSet) MemberFilter() string { return s.narrow(s.filter.WithoutChecks(), false) }

// Pattern is the set's Regexp, which has been checked.
func (s TaskSet) Pattern() *regexp.Regexp { return regexp.MustCompile(s.Regexp) }

// TakesProxies reports whether the set's filter decides about sidecars and gateways. If not, they are left out.
func (s TaskSet) TakesProxies() bool { return s.filter.ChoosesKind() }

// narrow adds the set's tag to a filter. The result is part of a query's name, which is a stored format.
func (s TaskSet) narrow(text string, skipProxies bool) string {
	var clauses []string
	if s.Tag != "" {
		clauses = append(clauses, strconv.Quote(s.Tag)+" in Service.Tags")
	}
	if skipProxies {
		clauses = append(clauses, `Service.Kind == ""`)
	}
	if len(clauses) == 0 {
		return text
	}
	if text != "" {
		clauses = append(clauses, "("+text+")")
	}
	return strings.Join(clauses, " and ")
}

var (
	notInName  = regexp.MustCompile(`[^A-Za-z0-9_-]`)
	notInLabel = regexp.MustCompile(`[^a-z0-9]+`)
	digested   = regexp.MustCompile(`--[0-9a-f]{12}$`)
)

// TaskName is a stored format, since a state is kept under it. Where the service's own name
// can't be used, a digest keeps it apart from every other.
func (s TaskSet) TaskName(service string) string {
	name := s.usualTaskName(service)
	if s.workspaces.allows(name) {
		return name
	}
	const mostKept = 49 // of the 63 that a label in Kubernetes may have
	plain := strings.TrimLeft(notInLabel.ReplaceAllString(strings.ToLower(s.Name+"-"+service), "-"), "-0123456789")
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s--%x", cmp.Or(strings.TrimRight(plain[:min(len(plain), mostKept)], "-"), "task"), sum[:6])
}

// HasNamed reports whether the set gives a service's task that name, or did so for another backend or in an earlier release.
func (s TaskSet) HasNamed(task, service string) bool {
	anyBackend, kubernetes := TaskSet{Name: s.Name}, TaskSet{Name: s.Name, workspaces: kubernetesName}
	return task == anyBackend.TaskName(service) || task == kubernetes.TaskName(service)
}

func (s TaskSet) usualTaskName(service string) string {
	const mostKept = 80
	plain := notInName.ReplaceAllString(service, "_")
	if plain == service && len(plain) <= mostKept && !digested.MatchString(plain) {
		return s.Name + "-" + service
	}
	sum := sha256.Sum256([]byte(service))
	return fmt.Sprintf("%s-%s--%x", s.Name, plain[:min(len(plain), mostKept)], sum[:6])
}

// Scope returns the scope of the set's tasks, which selects instances by the set's tag and filter.
// With skipsProxies it leaves out proxies, unless the set TakesProxies.
func (s TaskSet) Scope(skipsProxies bool) ServiceScope {
	return ServiceScope{Datacenter: s.Datacenter, Namespace: s.Namespace, Filter: s.narrow(s.Filter, skipsProxies && !s.TakesProxies())}
}

// TaskOf returns the task that a set makes for a service.
func (c *Config) TaskOf(s TaskSet, service string, skipsProxies bool) Task {
	return c.NamedTaskOf(s, s.TaskName(service), service, skipsProxies)
}

// NamedTaskOf is TaskOf for a task that has its name already.
func (c *Config) NamedTaskOf(s TaskSet, name, service string, skipsProxies bool) Task {
	t := s.Template
	t.Name, t.Service, t.MemberFilter = name, service, s.MemberFilter()
	t.WorkingDir = c.taskDir(t.Name)
	if former, isRenamed := s.BeforeRename(); isRenamed {
		t.RenamedFrom = former.TaskName(service)
	}
	t.Condition = Condition{Services: &Services{Names: []string{service}, ServiceScope: s.Scope(skipsProxies)}, UseAsModuleInput: true}
	return t
}
