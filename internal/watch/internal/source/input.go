package source

import (
	"cmp"
	"context"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// Input is one task's use of a query. Tasks that share a query may take
// different things from its answer.
type Input interface {
	Query() Query
	// View returns what the task takes from an answer to the query.
	View(*Answer) View
	// Needs returns the permissions that it takes to see the entries of some subjects.
	Needs(subjects []string) []consul.Permission
	// SignOfHiding looks for indirect evidence that ACLs made the view of an
	// answer empty. It returns "" if it finds none.
	SignOfHiding(context.Context, *consul.Client, *Answer) (string, error)
}

// Listing is an Input that holds no data for the module. Its answer names
// further inputs, which do.
type Listing interface {
	Input
	Inputs(*Answer) []Input
	// InputFor returns the one that an entry of its view stands for.
	InputFor(subject string) Input
}

// View is what a task takes from one answer.
type View struct {
	// Key is the view's name in a stored summary.
	Key string
	// Count is the number of instances, names or keys.
	Count int
	// Entries names each of them. They are sorted.
	Entries []snapshot.Entry
	// NeedsSuffice means that a token with the input's Needs of no subject would see some entry, if there were one.
	NeedsSuffice bool
	// Omitted names the services that match, and can't be read.
	Omitted []string
	// OfServices marks the view of a service's instances, or of a listing of services.
	OfServices bool
	// Content goes into the digest of all that a task watches, and Trigger into
	// that of what triggers it. Those are stored, so these must never change.
	Content, Trigger []byte
	// Weights is kept out of Content and Trigger, since few modules take them. It is empty while all are the default.
	Weights []byte
	// AddKeys, if the view has instances, puts their keys in the services variable into a set.
	AddKeys func(map[string]bool)
	// Kinds has the kinds of a service's instances, by each spelling of its name, for a task_set.
	Kinds map[string][]string
	// AddTo puts the data into the module's variables.
	AddTo func(*snapshot.Snapshot) error
}

// Source is a task's condition, or one of its module inputs.
type Source struct {
	Inputs   []Input
	Triggers bool // a change causes a run
	Visible  bool // the module gets the data
	// Spread marks inputs in several datacenters, of which one may fail while the rest go on.
	Spread bool
	// OnlyKinds marks a set's source, to which other changes of an instance are no news.
	OnlyKinds bool
}

// ForTask returns a task's sources, in the order that its digests take them.
// kvNamespace is for key queries that name none.
func ForTask(task config.Task, kvNamespace string) []Source {
	condition := Source{Triggers: true, Visible: task.Condition.UseAsModuleInput}
	switch c := task.Condition; {
	case task.Set != "":
		condition.Inputs = []Input{newMemberInput(task.Service, c.Services.ServiceScope, task.MemberFilter)}
	case c.Services != nil:
		condition.Inputs, condition.Spread = serviceInputs(c.Services), len(c.Services.Datacenters) > 1
	case c.Nodes != nil:
		condition.Inputs = []Input{newNodesInput(c.Nodes)}
	case c.Intentions != nil:
		condition.Inputs = []Input{newIntentionsInput(c.Intentions)}
	case c.CatalogServices != nil:
		condition.Inputs = []Input{newCatalogNames(c.CatalogServices)}
	case c.ConsulKV != nil:
		condition.Inputs = []Input{kvInput(c.ConsulKV, kvNamespace)}
	}

	sources := []Source{condition}
	if services := task.ModuleInput.Services; services != nil {
		sources = append(sources, Source{Visible: true, Inputs: serviceInputs(services), Spread: len(services.Datacenters) > 1})
	}
	if kv := task.ModuleInput.ConsulKV; kv != nil {
		sources = append(sources, Source{Visible: true, Inputs: []Input{kvInput(kv, kvNamespace)}})
	}
	if nodes := task.ModuleInput.Nodes; nodes != nil {
		sources = append(sources, Source{Visible: true, Inputs: []Input{newNodesInput(nodes)}})
	}
	if intentions := task.ModuleInput.Intentions; intentions != nil {
		sources = append(sources, Source{Visible: true, Inputs: []Input{newIntentionsInput(intentions)}})
	}
	return sources
}

func serviceInputs(services *config.Services) (inputs []Input) {
	for _, datacenter := range services.Datacenters {
		one := *services
		one.Datacenter, one.Datacenters = datacenter, nil
		inputs = append(inputs, serviceInputs(&one)...)
	}
	if inputs != nil {
		return inputs
	}
	if services.Regexp != nil {
		return []Input{newServiceListing(*services.Regexp, services.ServiceScope)}
	}
	for _, named := range services.Named() {
		inputs = append(inputs, newServiceInput(named.Name, named.ServiceScope))
	}
	return inputs
}

func kvInput(kv *config.ConsulKV, defaultNamespace string) Input {
	where := scope{kv.Datacenter, cmp.Or(kv.Namespace, defaultNamespace)}
	path := strings.TrimPrefix(kv.Path, "/")
	if kv.Recurse {
		return keysInput{query: prefixQuery{where, path}, path: path}
	}
	return keysInput{query: keyQuery{where, path}, path: path}
}

// digestOfAny is for a View, in which no entries have no digest.
func digestOfAny[T any](entries map[string]T) []byte {
	if len(entries) == 0 {
		return nil
	}
	digest := digestOf(entries)
	return digest[:]
}
