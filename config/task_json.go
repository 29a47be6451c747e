package config

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
)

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

type jsonObject = map[string]any

// settings is APIForm if complete is set, and else MarshalJSON. A map's keys are written
// sorted and a struct's fields in order, so turning one into the other changes the digests.
func (t Task) settings(complete bool) jsonObject {
	out := jsonObject{
		"name":         t.Name,
		"description":  t.Description,
		"enabled":      t.Enabled,
		"module":       t.Module,
		"version":      t.Version,
		"providers":    orEmpty(t.Providers),
		"condition":    t.Condition.json(complete),
		"module_input": t.ModuleInput.json(complete),
	}
	maps.Copy(out, t.policySettings(complete))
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
		out["after_apply"] = jsonObject{"command": t.AfterApply}
	}
	if len(t.Adopt) > 0 {
		rules := jsonObject{}
		for resourceType, id := range t.Adopt {
			rules[resourceType] = jsonObject{"id": id}
		}
		out["adopt"] = rules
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

func (p Policy) policySettings(complete bool) jsonObject {
	guard := struct {
		Guard
		OnTrip  string   `json:"on_trip,omitempty"`
		Command []string `json:"command,omitzero"`
	}{p.Guard, p.OnTrip, p.GuardCommand}
	if complete {
		guard.OnTrip, guard.Command = cmp.Or(p.OnTrip, "hold"), orEmpty(p.GuardCommand)
	}
	buffer := jsonObject{"enabled": p.BufferPeriod.Enabled, "min": p.BufferPeriod.Min.String(), "max": p.BufferPeriod.Max.String()}
	if complete {
		buffer["eager"] = p.BufferPeriod.Eager
	}

	out := jsonObject{
		"buffer_period": buffer,
		"lock":          jsonObject{"timeout": p.Lock.Timeout.String(), "session_ttl": p.Lock.SessionTTL.String()},
		"retry": jsonObject{
			"timeout": p.Retry.Timeout.String(), "min": p.Retry.Min.String(), "max": p.Retry.Max.String(),
			"on": orEmpty(p.Retry.On), "never": orEmpty(p.Retry.Never),
		},
		"checkpoint": p.Checkpoint,
		"on_tainted": p.OnTainted,
		"timeout":    p.Timeout.String(),
		"refresh":    p.Refresh,
		"guard":      guard,
		"drift":      jsonObject{"interval": p.Drift.Interval.String(), "action": p.Drift.Action},
	}
	if p.Refresh == "after" && !complete {
		out["refresh"] = "always" // the first release's default
	}
	if p.ProviderHost != nil {
		out["provider_host"] = *p.ProviderHost
	}
	if p.Parallelism > 0 {
		out["parallelism"] = p.Parallelism
	}
	if i := p.Instances; complete || i != (Instances{}) {
		onError := map[bool]string{false: "fail", true: "quarantine"}[i.Quarantine]
		out["instances"] = jsonObject{"stable_for": i.StableFor.String(), "drain": i.Drain.String(), "on_error": onError}
	}
	return out
}

func (c Condition) json(complete bool) jsonObject {
	condition := jsonObject{}
	switch {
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
	return condition
}

func (m ModuleInput) json(complete bool) jsonObject {
	input := jsonObject{}
	if m.Services != nil {
		input["services"] = m.Services.json(complete)
	}
	if m.ConsulKV != nil {
		input["consul_kv"] = m.ConsulKV
	}
	if m.Nodes != nil {
		input["nodes"] = m.Nodes
	}
	if m.Intentions != nil {
		input["intentions"] = m.Intentions
	}
	return input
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
