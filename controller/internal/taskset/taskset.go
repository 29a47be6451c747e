// Package taskset works out what each task is to be, from the configuration
// files and from what the API has done. It has no clock, lock or I/O.
//
// There is one rule: what the API has done to a task applies until that task's
// block in the files changes.
package taskset

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Definition is what a task is to be. It never changes: a new one replaces it.
type Definition struct {
	Task       config.Task
	Providers  []config.Provider // with their templates unresolved
	Freezes    []config.Freeze
	InFile     bool
	Overridden bool           // through the API
	Broken     *failure.Error // why a stored task no longer fits the configuration
}

// SameWork reports whether the two would run alike, wherever they come from.
func (d *Definition) SameWork(other *Definition) bool {
	a, b := d.Task, other.Task
	a.BlockDigest, b.BlockDigest = "", ""
	return reflect.DeepEqual(a, b) && reflect.DeepEqual(d.Broken, other.Broken) && reflect.DeepEqual(d.Providers, other.Providers) &&
		slices.EqualFunc(d.Freezes, other.Freezes, config.Freeze.Equal)
}

// Set is the tasks of one configuration.
type Set struct {
	cfg         *config.Config
	digest      string
	files       map[string]config.Task
	folders     map[string]string // the task of the files that works in each
	overrides   map[string]state.Override
	definitions map[string]*Definition
	members     map[string]state.SetMember // whose tasks count as being in the files
}

// New lays overrides over the files.
func New(cfg *config.Config, overrides map[string]state.Override) *Set {
	s := &Set{
		cfg: cfg, digest: cfg.Digest(), files: map[string]config.Task{}, folders: map[string]string{},
		overrides: map[string]state.Override{}, definitions: map[string]*Definition{},
	}
	for _, task := range cfg.Tasks {
		s.files[task.Name], s.folders[task.WorkingDir] = task, task.Name
		s.redefine(task.Name)
	}
	for _, o := range overrides {
		s.Put(o)
	}
	return s
}

// Reloaded returns the same overrides over another configuration. It fails if
// that would break a task of the API's, or pass the limit.
func (s *Set) Reloaded(cfg *config.Config) (*Set, error) {
	next := New(cfg, s.overrides)
	next.SetMembers(s.members)
	for _, name := range next.Names() {
		was, broken := s.definitions[name], next.definitions[name].Broken
		if broken != nil && (was == nil || was.Broken == nil) {
			return nil, errors.New(broken.Message)
		}
	}
	if count := len(next.definitions); count > config.MaxTasks {
		return nil, fmt.Errorf("there would be %d tasks, and the limit is %d", count, config.MaxTasks)
	}
	if err := s.checkNext(next.definitions); err != nil {
		return nil, err
	}
	return next, nil
}

// checkNext returns what is wrong between some tasks, unless that kind of thing is wrong already.
func (s *Set) checkNext(next map[string]*Definition) error {
	for _, check := range []func(map[string]*Definition) error{checkFolders, checkRelations} {
		if err := check(next); err != nil && check(s.definitions) == nil {
			return err
		}
	}
	return nil
}

// checkFolders returns an error if one task would work in the folder of another's module.
func checkFolders(definitions map[string]*Definition) error {
	modules := map[string]string{}
	for name, d := range definitions {
		if module := d.Task.LocalModule(); module != "" {
			modules[module] = name
		}
	}
	for name, d := range definitions {
		if other, taken := modules[d.Task.WorkingDir]; taken {
			return fmt.Errorf("the folder of task %q is %s, and the files that Lockstep writes there would replace the module of task %q", name, d.Task.WorkingDir, other)
		}
	}
	return nil
}

// Digest returns the digest of the configuration.
func (s *Set) Digest() string { return s.digest }

// Names lists the tasks, sorted.
func (s *Set) Names() []string { return slices.Sorted(maps.Keys(s.definitions)) }

// Definition returns a task, or nil if there is none of that name.
func (s *Set) Definition(name string) *Definition { return s.definitions[name] }

// Override returns what the API has done to a task, which is empty if nothing.
func (s *Set) Override(name string) state.Override { return s.overrides[name] }

// Differences names the tasks whose overrides are not as in stored.
func (s *Set) Differences(stored map[string]state.Override) (names []string) {
	for name, o := range stored {
		if !reflect.DeepEqual(o, s.overrides[name]) {
			names = append(names, name)
		}
	}
	for name := range s.overrides {
		if _, kept := stored[name]; !kept {
			names = append(names, name)
		}
	}
	return names
}

// Put adds or replaces an override.
func (s *Set) Put(o state.Override) {
	s.overrides[o.Name] = o
	s.redefine(o.Name)
}

// Drop returns a task to what the files say.
func (s *Set) Drop(name string) {
	delete(s.overrides, name)
	s.redefine(name)
}

// redefine works a task out afresh, from the files and any override.
func (s *Set) redefine(name string) {
	d := s.fromFile(name)
	if o, overridden := s.overrides[name]; overridden {
		d = s.define(o)
	}
	if d == nil {
		delete(s.definitions, name)
		return
	}
	d.Providers, d.Freezes = s.cfg.ProvidersOf(d.Task), s.cfg.FreezesOf(d.Task)
	s.definitions[name] = d
}

func (s *Set) fromFile(name string) *Definition {
	task, inFile := s.files[name]
	if !inFile {
		return nil
	}
	return &Definition{Task: task, InFile: true}
}

// define returns what an override makes of its task, or nil if there is then no such task.
func (s *Set) define(o state.Override) *Definition {
	if o.Damage != "" {
		return s.defineDamaged(o)
	}
	if !s.isInForce(o) {
		return s.fromFile(o.Name)
	}
	if o.Deleted {
		return nil
	}
	block, inFile := s.files[o.Name]
	d := &Definition{Task: block, InFile: inFile, Overridden: true}
	if o.Task != nil {
		task, problem := s.cfg.DecodeTask(o.Task)
		task.Name = o.Name
		if inFile {
			task.WorkingDir, task.BlockDigest = block.WorkingDir, block.BlockDigest
		}
		if other, taken := s.folders[task.WorkingDir]; problem == nil && taken && other != o.Name {
			problem = fmt.Errorf("task %q already works in its folder", other)
		}
		d.Task = task
		if problem != nil {
			d.Broken = failure.New(failure.ModuleInvalid, "task %q, as set through the API, does not fit the configuration: %v", o.Name, problem).
				Advise("Mend the configuration, or update or delete the task.")
		}
	}
	if o.Enabled != nil {
		d.Task.Enabled = *o.Enabled
	}
	return d
}

// defineDamaged stops a task: what the API did to it may have been to disable it.
func (s *Set) defineDamaged(o state.Override) *Definition {
	d := cmp.Or(s.fromFile(o.Name), &Definition{Task: config.Task{Name: o.Name, Enabled: true, Policy: s.cfg.Defaults}})
	d.Overridden = true
	d.Broken = failure.New(failure.ModuleInvalid, "what the API has done to task %q can't be read", o.Name).With("%s", o.Damage).
		Advise("Say it again, with `lockstep task disable %[1]s` or `task enable`, `task update` or `task delete`.", o.Name)
	return d
}

// isInForce reports whether an override still applies. One that was made while the
// members' configurations differed applies under all of those.
func (s *Set) isInForce(o state.Override) bool {
	block := s.files[o.Name].BlockDigest
	return o.Damage != "" || o.BlockDigest == block || (block != "" || o.Task != nil) && slices.Contains(o.Configs, s.digest)
}

// IsUnchangedBy reports whether body is just what the API shows of a task that is in order.
func (s *Set) IsUnchangedBy(name string, body []byte) bool {
	d := s.definitions[name]
	return d != nil && d.Broken == nil && d.Task.HasAPIForm(body)
}

// Edited returns a task's override with a change made to it, and leaves the Set
// as it is. configs has the digests of the members' configurations, if they differ.
func (s *Set) Edited(name string, configs []string, change func(*state.Override)) (state.Override, error) {
	o, known := s.overrides[name]
	bodyLost := o.Damage != "" && s.fromFile(name) == nil
	if !known || !s.isInForce(o) || o.Damage != "" {
		o = state.Override{Name: name}
	}
	o.BlockDigest, o.Configs = s.files[name].BlockDigest, configs
	earlier := o.Task
	change(&o)
	if bodyLost && !o.Deleted && o.Task == nil {
		return o, fmt.Errorf("the definition of task %q can't be read, so it can only be updated or deleted", name)
	}
	if o.Deleted {
		return o, s.CheckUnneeded(name)
	}
	if bytes.Equal(o.Task, earlier) {
		return o, nil
	}
	if set := s.files[name].Set; set != "" {
		return o, fmt.Errorf("task %q is made by the task_set %q; change that in the files", name, set)
	}
	next := maps.Clone(s.definitions)
	next[name] = s.define(o)
	if broken := next[name].Broken; broken != nil {
		return o, errors.New(broken.Message)
	}
	return o, s.checkNext(next)
}

// isDormant is true of an edit to a task that has left the files, and may come back.
func (s *Set) isDormant(o state.Override) bool {
	_, inFile := s.files[o.Name]
	return !inFile && !o.Deleted && !s.isInForce(o)
}

// Dormant names the tasks that have left the files, and have an override still.
func (s *Set) Dormant() (names []string) {
	for name, o := range s.overrides {
		if s.isDormant(o) {
			names = append(names, name)
		}
	}
	return names
}

// OverridesToSettle names the overrides that are to be dropped, and those that are to
// be tied to this configuration alone, once every member has it.
func (s *Set) OverridesToSettle() (outdated, shared []string) {
	for name, o := range s.overrides {
		switch {
		case s.isDormant(o):
		case !s.isInForce(o):
			outdated = append(outdated, name)
		case len(o.Configs) > 0:
			shared = append(shared, name)
		}
	}
	slices.Sort(outdated)
	slices.Sort(shared)
	return outdated, shared
}
