package config

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Task ties data in Consul to one Terraform module. The same value serves
// files, the API and storage.
type Task struct {
	Name        string
	Description string
	Enabled     bool
	Module      string // as written
	Version     string
	Labels      map[string]string
	Providers   []string // "name" or "name.alias"
	// Variables maps a name to the HCL text of a constant value. The contents
	// of variable_files are merged in.
	Variables map[string]string
	// VariableTexts has the strings that some of those were read from, where
	// that text is another value for a variable of type string: "1.10" is not 1.1.
	VariableTexts map[string]string
	// OptionalVariables names, in order, those that are passed only if the module declares them.
	OptionalVariables []string
	WorkingDir        string // the task's own folder, absolute

	Condition   Condition
	ModuleInput ModuleInput
	AfterApply  []string // a command and its arguments
	// Adopt has, by resource type, a template that gives an object's ID from its planned attributes.
	Adopt map[string]string

	DependsOn   []string // the tasks that add an instance before this one does, and remove it after
	RenamedFrom string   // the task whose state and history this one takes over
	// Set names the task_set that has made the task, and Service what it has made it for.
	Set, Service string
	MemberFilter string // the set's; see TaskSet.MemberFilter

	// SecretValues are to be masked wherever they appear. Only a task from the API has any.
	SecretValues []string

	// BlockDigest changes when the task's block in a file does. It is empty for
	// a task from the API.
	BlockDigest string

	Policy
}

// ServiceSources returns each selection of instances that the task has: its condition's, and then its input's.
func (t Task) ServiceSources() []*Services {
	return slices.DeleteFunc([]*Services{t.Condition.Services, t.ModuleInput.Services}, func(s *Services) bool { return s == nil })
}

// ServiceNames lists the services that the task asks for by name.
func (t Task) ServiceNames() []string {
	names := []string{}
	for _, source := range t.ServiceSources() {
		for _, service := range source.Named() {
			if !slices.Contains(names, service.Name) {
				names = append(names, service.Name)
			}
		}
	}
	return names
}

// MayWatch reports whether the task's module can get instances of a service, or of any for "".
func (t Task) MayWatch(service string) bool {
	for _, source := range t.ServiceSources() {
		if source.Regexp != nil {
			if matches, _ := regexp.MatchString(*source.Regexp, service); matches || service == "" { // it was checked when it was read
				return true
			}
		}
	}
	return slices.ContainsFunc(t.ServiceNames(), func(name string) bool { return service == "" || strings.EqualFold(name, service) })
}

// LocalModule returns the module's folder, or "" if it is to be downloaded.
func (t Task) LocalModule() string {
	if t.Module == "." || t.Module == ".." || strings.HasPrefix(t.Module, "./") || strings.HasPrefix(t.Module, "../") || filepath.IsAbs(t.Module) {
		return absolute(t.Module)
	}
	return ""
}

// ModuleSource is the module as Terraform should see it from any folder. A "//"
// in a local path stays: what precedes it is the package, in which the module may refer to its siblings.
func (t Task) ModuleSource() string {
	if t.LocalModule() == "" {
		return t.Module
	}
	if pkg, subfolder, found := strings.Cut(t.Module, "//"); found && pkg != "" && subfolder != "" {
		return absolute(pkg) + "//" + subfolder
	}
	return t.LocalModule()
}
