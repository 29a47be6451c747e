package config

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
