package config

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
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
	MemberFilter string // that set's

	// SecretValues are to be masked wherever they stand. Only a task from the API has any.
	SecretValues []string

	// BlockDigest changes when the task's block in a file does. It is empty for
	// a task from the API.
	BlockDigest string

	Policy
}

// ServiceNames lists the services that the task asks for by name.
func (t Task) ServiceNames() []string {
	names := []string{}
	for _, source := range []*Services{t.Condition.Services, t.ModuleInput.Services} {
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
	for _, source := range []*Services{t.Condition.Services, t.ModuleInput.Services} {
		if source != nil && source.Regexp != nil {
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

// Condition says what triggers a task. At most one of its pointers is set.
type Condition struct {
	Services        *Services
	CatalogServices *CatalogServices
	ConsulKV        *ConsulKV
	Schedule        *Schedule
	Nodes           *Nodes
	Intentions      *Intentions
	// UseAsModuleInput hands the condition's data to the module as well.
	UseAsModuleInput bool
}

// ModuleInput is data that a module gets and that never triggers a run.
type ModuleInput struct {
	Services   *Services
	ConsulKV   *ConsulKV
	Nodes      *Nodes
	Intentions *Intentions
}

// Services selects healthy service instances, by Names or by Regexp.
type Services struct {
	Names  []string
	Regexp *string // nil where Names is used; an empty expression matches every service
	ServiceScope
	// Datacenters, if set, takes the instances of each in place of Datacenter's.
	Datacenters []string
	// Legacy has the service block, if any, that each entry of Names refers to, by the
	// entry's index. Each replaces the name and the scope of its entry.
	Legacy map[int]NamedService
}

// Named returns each service in Names with the scope that applies to it.
func (s *Services) Named() []NamedService {
	if s == nil {
		return nil
	}
	services := make([]NamedService, len(s.Names))
	for i, name := range s.Names {
		service, ok := s.Legacy[i]
		if !ok {
			service = NamedService{Name: name, ServiceScope: s.ServiceScope}
		}
		services[i] = service
	}
	return services
}

// ServiceScope narrows a query for instances and labels its results.
type ServiceScope struct {
	Filter          string            `json:"filter,omitempty"`
	Datacenter      string            `json:"datacenter,omitempty"`
	Namespace       string            `json:"namespace,omitempty"`
	UserDefinedMeta map[string]string `json:"cts_user_defined_meta,omitempty"`
	Peer            string            `json:"peer,omitempty"` // the cluster that exports the service
}

// NamedService is one service and its scope.
type NamedService struct {
	Name string `json:"name"` // the service's name in Consul
	ServiceScope
}

// CatalogServices selects service names and their tags.
type CatalogServices struct {
	Regexp     string            `json:"regexp"`
	Datacenter string            `json:"datacenter,omitempty"`
	Namespace  string            `json:"namespace,omitempty"`
	NodeMeta   map[string]string `json:"node_meta,omitempty"`
}

// ConsulKV selects one key, or every key with a prefix.
type ConsulKV struct {
	Path       string `json:"path"`
	Recurse    bool   `json:"recurse"`
	Datacenter string `json:"datacenter,omitempty"`
	Namespace  string `json:"namespace,omitempty"`
}

// Nodes selects the nodes of the catalog.
type Nodes struct {
	Filter     string `json:"filter,omitempty"`
	Datacenter string `json:"datacenter,omitempty"`
}

// Intentions selects those of the service mesh, by regexps for the names of their two services.
type Intentions struct {
	Source      string `json:"source_regexp,omitempty"`
	Destination string `json:"destination_regexp,omitempty"`
	Datacenter  string `json:"datacenter,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
}

// Schedule triggers a task by the clock.
type Schedule struct {
	Cron string `json:"cron"`
}

// Policy holds the settings that may stand at the top level, as the default,
// and in a task.
type Policy struct {
	BufferPeriod BufferPeriod
	Lock         Lock
	Retry        Retry
	Checkpoint   string        // auto, resource or interval
	OnTainted    string        // auto, replace or hold
	Timeout      time.Duration // limit on one Terraform process; 0 is none
	Refresh      string        // after, always or drift
	Guard        Guard
	Drift        Drift
	ProviderHost *bool // nil if it is not set; see HostsProviders
	Parallelism  int   // the most operations at once; 0 leaves it to Terraform
	Instances    Instances
	// These two are set in the guard block.
	OnTrip       string   // apply_additions, or empty to hold the whole plan
	GuardCommand []string // a program that judges the plan, and its arguments
}

// Instances says how single instances join and leave. The zero value applies Consul's answer as it is.
type Instances struct {
	StableFor  time.Duration // a new or returning instance waits this long
	Drain      time.Duration // one that has gone stays this long
	Quarantine bool          // one that makes the run fail is set aside
}

// AppliesAdditions reports whether a guard that trips holds only the removals.
func (p Policy) AppliesAdditions() bool { return p.OnTrip == "apply_additions" }

// HostsProviders reports whether Lockstep starts the providers itself.
func (p Policy) HostsProviders() bool { return p.ProviderHost == nil || *p.ProviderHost }

// BufferPeriod delays a run until Min of quiet, and at most Max after the first change.
type BufferPeriod struct {
	Enabled bool
	Min     time.Duration
	Max     time.Duration
	// Eager spares the wait to new instances after a quiet time, and to a change that a deploy waits for.
	Eager bool
}

// Lock tunes the state lock.
type Lock struct {
	Timeout    time.Duration
	SessionTTL time.Duration
}

// Retry tunes what happens after a failure.
type Retry struct {
	Timeout time.Duration
	Min     time.Duration
	Max     time.Duration
	On      []string // regexps for errors to treat as transient
	Never   []string // regexps for errors to treat as permanent
}

// Guard holds back a run that would do too much. Zero is a real limit, so an
// unset one is nil.
type Guard struct {
	MinInstances      int  `json:"min_instances"`
	MaxDestroy        *int `json:"max_destroy,omitempty"`
	MaxDestroyPercent *int `json:"max_destroy_percent,omitempty"`
	RequireApproval   bool `json:"require_approval"`
}

// Drift looks for changes made behind Terraform's back. A zero Interval is off.
type Drift struct {
	Interval time.Duration
	Action   string // repair or report
}
