package ownership

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"github.com/lockstep-sync/lockstep/config"
)

// No provider says which device it speaks to, so that is told by the names of its settings. Two
// tasks that differ only in other settings, such as their credentials, count as on one device:
// a task that waits for nothing says so, and an object that two tasks have is lost in silence.
var (
	placeName = regexp.MustCompile(`(^|_)(url|uri|endpoints?|hosts?|hostname|address|addr|ip|server|port|target|fqdn|domain|region|datacenter|` +
		`project|subscription|tenant|account|org|organization|owner|namespace|partition|profile|context|role_arn|config_path|config_file)(_|$)`)
	otherName = regexp.MustCompile(`token|secret|password|key|cert|user|proxy|timeout|skip|insecure|verify|tags|labels|headers`)
)

func namesPlace(name string) bool {
	name = strings.ToLower(name)
	return placeName.MatchString(name) && !otherName.MatchString(name)
}

// Device has the values of the settings that say where a provider's objects are. It may be empty.
type Device map[string]bool

func (d Device) add(value string) {
	value = strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(value), "https://"), "http://")
	if value = strings.TrimSuffix(strings.TrimRight(value, "/"), ":443"); value != "" && value != "443" {
		d[value] = true
	}
}

// PlaceSettings returns the blocks of the provider of a type of resource, with only the settings that
// name a place. No credential is then read for their templates.
func PlaceSettings(blocks []config.Provider, resourceType string) (locating []config.Provider) {
	implied, _, _ := strings.Cut(resourceType, "_")
	for _, block := range blocks {
		if !strings.HasPrefix(block.Name, implied) && !strings.HasSuffix(strings.ToLower(block.Required.Source), "/"+implied) {
			continue
		}
		args := map[string]cty.Value{}
		for name, value := range block.Args {
			gather(args, name, value)
		}
		block.Args, block.TaskEnv = args, maps.Clone(block.TaskEnv)
		maps.DeleteFunc(block.TaskEnv, func(name, _ string) bool { return !namesPlace(name) })
		locating = append(locating, block)
	}
	return locating
}

// gather adds the values at any depth whose paths name a place.
func gather(args map[string]cty.Value, path string, value cty.Value) {
	switch {
	case value.IsNull():
	case value.CanIterateElements():
		for key, item := range value.Elements() {
			gather(args, path+"_"+text(key), item)
		}
	case value.Type() != cty.Bool && namesPlace(path):
		args[path] = value
	}
}

func text(value cty.Value) string {
	if value, err := convert.Convert(value, cty.String); err == nil {
		return value.AsString()
	}
	return ""
}

// DeviceOf reads what PlaceSettings has returned, once its templates are resolved.
func DeviceOf(locating []config.Provider) Device {
	d := Device{}
	for _, block := range locating {
		for _, value := range block.Args {
			d.add(text(value))
		}
		for _, value := range block.TaskEnv {
			d.add(value)
		}
	}
	return d
}

// DeviceInVariables is for a task whose module configures the provider itself.
func DeviceInVariables(task config.Task) Device {
	d := Device{}
	for name, value := range task.Variables {
		if namesPlace(name) {
			d.add(strings.Trim(value, `"`))
		}
	}
	return d
}

// DeviceInEnvironment reads NAME=VALUE entries, from which a provider takes what its block leaves out.
func DeviceInEnvironment(environment []string) Device {
	d := Device{}
	for _, entry := range environment {
		if name, value, _ := strings.Cut(entry, "="); namesPlace(name) {
			d.add(value)
		}
	}
	return d
}

// DiffersFrom reports whether two devices are different ones. What only one of them spells out, the other may have by default.
func (d Device) DiffersFrom(other, defaults Device) bool {
	ours, theirs := d.without(other), other.without(d)
	return len(ours) > 0 && len(theirs) > 0 || slices.ContainsFunc(slices.Concat(ours, theirs), func(value string) bool { return !defaults[value] })
}

func (d Device) without(other Device) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(d)), func(value string) bool { return other[value] })
}
