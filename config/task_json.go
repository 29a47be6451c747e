package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
)

// DecodeTask reads a task in the API's form, over c's defaults. Unlike a task
// in a file, it can't name the daemon's files or choose its own folder. One that
// replaces a task of the files keeps that task's folder, and needs a condition
// only if that has one. With an error, the task has whatever could be read.
func (c *Config) DecodeTask(data []byte) (Task, error) {
	r := newReport()
	var t Task
	if root := r.parseJSON("", data); root != nil {
		b := r.newBlock("task", hcl.Range{}, root)
		b.refuse("working_dir", "can be set only in a configuration file")
		b.refuse("variable_files", "can be set only in a file; send their contents as variables")
		b.refuse("services", `is the older form of condition "services", and works only in a configuration file`)
		name, _ := b.scalar("name")
		replaced := slices.IndexFunc(c.Tasks, func(t Task) bool { return t.Name == name })
		if replaced >= 0 {
			b.fields = append(b.fields, field{name: "working_dir", value: &node{kind: stringNode, text: c.Tasks[replaced].WorkingDir}})
		}
		t = c.decodeTask(b, nil)
		b.list("secret_values", &t.SecretValues)
		c.checkProviders(b, t)
		if replaced >= 0 && c.Tasks[replaced].Condition == (Condition{}) {
			t.guardIfNoCondition()
		} else {
			b.needCondition(t)
		}
		b.finish()
	}
	if len(r.problems) == 0 {
		return t, nil
	}
	messages := make([]string, len(r.problems))
	for i, p := range r.problems {
		messages[i] = p.message
	}
	return t, fmt.Errorf("invalid task: %s", strings.Join(messages, "; "))
}

func (b *block) needCondition(t Task) {
	if t.Condition == (Condition{}) && len(b.problems) == 0 {
		b.errorf(b.at, `task needs a condition, such as condition "services" { names = ["web"] }`)
	}
}

// ReadTaskFile turns a file with one task block into the API's form. Settings
// that the file leaves out stay out, so that the daemon's defaults apply.
func ReadTaskFile(path string) (name string, task json.RawMessage, err error) {
	r := newReport()
	root := r.parseFile(path)
	if root == nil {
		return "", nil, r.err()
	}
	top := r.newBlock("a task file", hcl.Range{Filename: path}, root)
	count := 0
	top.each("task", func(b *block) {
		count++
		b.refuse("services", `can't be used in a task file; write condition "services" { names = [...] }`)
		defaults := Config{Defaults: defaultPolicy()}
		defaults.Defaults.Drift.Interval = time.Minute // the daemon may have one
		t := defaults.decodeTask(b, nil)
		b.needCondition(t)

		variables := &node{kind: objectNode}
		for name, text := range t.WrittenVariables() {
			variables.add(name, b.at, &node{kind: stringNode, text: text})
		}
		out := &node{kind: objectNode, fields: slices.DeleteFunc(slices.Clone(b.fields), func(f field) bool {
			return sameName(f.name, "variables") || sameName(f.name, "variable_files") || sameName(f.name, "optional_variables")
		})}
		if len(t.OptionalVariables) > 0 {
			out.add("optional_variables", b.at, listOf(t.OptionalVariables))
		}
		if secrets := fetchedValues(b); len(secrets) > 0 { // the daemon would see plain values
			out.add("secret_values", b.at, listOf(secrets))
		}
		out.add("variables", b.at, variables)
		name = t.Name
		task, err = json.Marshal(out)
	})
	top.finish()
	if count != 1 {
		r.errorf(top.at, "a task file holds exactly one task block, and this one has %d", count)
	}
	if len(r.problems) > 0 {
		return "", nil, r.err()
	}
	return name, task, err
}

func listOf(texts []string) *node {
	list := &node{kind: listNode}
	for _, text := range texts {
		list.items = append(list.items, &node{kind: stringNode, text: text})
	}
	return list
}

// APIForm writes every setting, so that DecodeTask gives the same task whatever the defaults are.
func (t Task) APIForm() json.RawMessage {
	encoded, _ := json.Marshal(t.settings(true)) // strings, numbers and booleans always encode
	return encoded
}

// HasAPIForm reports whether data is the task's APIForm, in any order and layout.
func (t Task) HasAPIForm(data []byte) bool {
	var own, other any
	return json.Unmarshal(t.APIForm(), &own) == nil && json.Unmarshal(data, &other) == nil && reflect.DeepEqual(own, other)
}

// MarshalJSON is a stored format, since digests are taken of it. It is APIForm
// without the settings that the first release lacked, for as long as those are unset.
func (t Task) MarshalJSON() ([]byte, error) { return json.Marshal(t.settings(false)) }

func (t Task) settings(complete bool) map[string]any {
	type object = map[string]any
	condition, input := object{}, object{}
	switch c := t.Condition; {
	case c.Services != nil:
		condition["services"] = struct {
			servicesJSON
			Use bool `json:"use_as_module_input"`
		}{c.Services.json(complete), c.UseAsModuleInput}
	case c.CatalogServices != nil:
		condition["catalog_services"] = struct {
			*CatalogServices
			Use bool `json:"use_as_module_input"`
		}{c.CatalogServices, c.UseAsModuleInput}
	case c.ConsulKV != nil:
		condition["consul_kv"] = struct {
			*ConsulKV
			Use bool `json:"use_as_module_input"`
		}{c.ConsulKV, c.UseAsModuleInput}
	case c.Nodes != nil:
		condition["nodes"] = struct {
			*Nodes
			Use bool `json:"use_as_module_input"`
		}{c.Nodes, c.UseAsModuleInput}
	case c.Intentions != nil:
		condition["intentions"] = struct {
			*Intentions
			Use bool `json:"use_as_module_input"`
		}{c.Intentions, c.UseAsModuleInput}
	case c.Schedule != nil:
		condition["schedule"] = c.Schedule
	}
	if t.ModuleInput.Services != nil {
		input["services"] = t.ModuleInput.Services.json(complete)
	}
	if t.ModuleInput.ConsulKV != nil {
		input["consul_kv"] = t.ModuleInput.ConsulKV
	}
	if t.ModuleInput.Nodes != nil {
		input["nodes"] = t.ModuleInput.Nodes
	}
	if t.ModuleInput.Intentions != nil {
		input["intentions"] = t.ModuleInput.Intentions
	}

	guard := struct {
		Guard
		OnTrip  string   `json:"on_trip,omitempty"`
		Command []string `json:"command,omitzero"`
	}{t.Guard, t.OnTrip, t.GuardCommand}
	if complete {
		guard.OnTrip, guard.Command = cmp.Or(t.OnTrip, "hold"), orEmpty(t.GuardCommand)
	}
	buffer := object{"enabled": t.BufferPeriod.Enabled, "min": t.BufferPeriod.Min.String(), "max": t.BufferPeriod.Max.String()}
	if complete {
		buffer["eager"] = t.BufferPeriod.Eager
	}

	out := object{
		"name":          t.Name,
		"description":   t.Description,
		"enabled":       t.Enabled,
		"module":        t.Module,
		"version":       t.Version,
		"providers":     orEmpty(t.Providers),
		"condition":     condition,
		"module_input":  input,
		"buffer_period": buffer,
		"lock":          object{"timeout": t.Lock.Timeout.String(), "session_ttl": t.Lock.SessionTTL.String()},
		"retry": object{
			"timeout": t.Retry.Timeout.String(), "min": t.Retry.Min.String(), "max": t.Retry.Max.String(),
			"on": orEmpty(t.Retry.On), "never": orEmpty(t.Retry.Never),
		},
		"checkpoint": t.Checkpoint,
		"on_tainted": t.OnTainted,
		"timeout":    t.Timeout.String(),
		"refresh":    t.Refresh,
		"guard":      guard,
		"drift":      object{"interval": t.Drift.Interval.String(), "action": t.Drift.Action},
	}
	if t.Refresh == "after" && !complete {
		out["refresh"] = "always" // the first release's default
	}
	if len(t.Variables) > 0 {
		out["variables"] = t.Variables
	}
	if len(t.VariableTexts) > 0 && complete {
		out["variables"] = t.WrittenVariables()
	}
	if len(t.OptionalVariables) > 0 && complete {
		out["optional_variables"] = t.OptionalVariables
	}
	if len(t.SecretValues) > 0 && complete {
		out["secret_values"] = t.SecretValues
	}
	if len(t.AfterApply) > 0 {
		out["after_apply"] = object{"command": t.AfterApply}
	}
	if t.ProviderHost != nil {
		out["provider_host"] = *t.ProviderHost
	}
	if len(t.Adopt) > 0 {
		rules := object{}
		for resourceType, id := range t.Adopt {
			rules[resourceType] = object{"id": id}
		}
		out["adopt"] = rules
	}
	if t.Parallelism > 0 {
		out["parallelism"] = t.Parallelism
	}
	if i := t.Instances; complete || i != (Instances{}) {
		onError := map[bool]string{false: "fail", true: "quarantine"}[i.Quarantine]
		out["instances"] = object{"stable_for": i.StableFor.String(), "drain": i.Drain.String(), "on_error": onError}
	}
	if len(t.Labels) > 0 {
		out["labels"] = t.Labels
	}
	if len(t.DependsOn) > 0 {
		out["depends_on"] = t.DependsOn
	}
	if t.RenamedFrom != "" {
		out["renamed_from"] = t.RenamedFrom
	}
	return out
}

type servicesJSON struct {
	Names       []string `json:"names,omitempty"`
	Regexp      *string  `json:"regexp,omitempty"`
	Datacenters []string `json:"datacenters,omitempty"`
	ServiceScope
	Each []NamedService `json:"service,omitempty"`
}

func (s *Services) json(complete bool) servicesJSON {
	out := servicesJSON{Regexp: s.Regexp, Datacenters: s.Datacenters, ServiceScope: s.ServiceScope}
	named := s.Named()
	for _, service := range named {
		out.Names = append(out.Names, service.Name)
	}
	// Older service blocks give each name a scope of its own.
	scopesDiffer := slices.ContainsFunc(named, func(n NamedService) bool { return !reflect.DeepEqual(n.ServiceScope, named[0].ServiceScope) })
	if scopesDiffer && complete {
		out.Each = named
	} else if !scopesDiffer && len(named) > 0 {
		out.ServiceScope = named[0].ServiceScope
	}
	return out
}

func orEmpty(list []string) []string { return append([]string{}, list...) }
