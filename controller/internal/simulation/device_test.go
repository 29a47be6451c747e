package simulation

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// shape is how a module turns instances into resources.
type shape string

const (
	byKey     shape = "a resource for each key"
	byAddress shape = "a resource for each address"
	oneList   shape = "one list"
)

// module makes the resources of its shape, and one more from all that is not an instance.
type module struct {
	shape         shape
	needsInstance bool // it takes the first, and so can't be planned with none
	ignoresStatus bool
	takesOutputs  bool
	hasLegacy     bool // two more resources, until it is edited to forget them
	edited        bool
	version       int
}

// common is what a module takes besides the instances.
type common struct {
	input, outputs string
	version        int
}

// object is the value of one resource.
type object struct {
	members pool
	common  common
}

func (o object) String() string {
	if c := o.common; c != (common{}) {
		return "(input " + c.input + ", outputs " + c.outputs + ", version " + strconv.Itoa(c.version) + ")"
	}
	return o.members.String()
}

// objects are by address. They never change: new ones replace them.
type objects map[string]object

const (
	commonAddress = "common"
	listAddress   = "list"
	legacyPrefix  = "legacy_"
)

func (m module) addressOf(id int, i instance) string {
	switch m.shape {
	case byKey:
		return `member["` + keyOf(id) + `"]`
	case byAddress:
		return `member["` + i.address() + `"]`
	}
	return listAddress
}

var (
	errNoInstance   = failure.New(failure.ModuleInvalid, "invalid index")
	errDuplicateKey = failure.New(failure.ModuleInvalid, "duplicate object key")
)

// render returns what it can even if the module can't be planned.
func (m module) render(instances pool, c common) (wanted objects, err *failure.Error) {
	wanted = objects{commonAddress: {common: c}}
	for id := range instances {
		instances[id].draining = instances[id].draining && !m.ignoresStatus
	}
	if m.hasLegacy && !m.edited {
		wanted[legacyPrefix+"1"], wanted[legacyPrefix+"2"] = object{}, object{}
	}
	if m.needsInstance && instances.ids() == 0 {
		err = errNoInstance
	}
	if m.shape == oneList {
		wanted[listAddress] = object{members: instances}
		return wanted, err
	}
	for id := range instances.ids().each {
		address := m.addressOf(id, instances[id])
		if _, taken := wanted[address]; taken {
			err = errDuplicateKey
		}
		wanted[address] = object{members: instances.keeping(only(id))}
	}
	return wanted, err
}

// holding is the instances that some objects have. One that is half way through a move has two addresses.
type holding [instanceCount][]instance

func (all objects) holding() (h holding) {
	for _, o := range all {
		for id := range o.members.ids().each {
			h[id] = append(h[id], o.members[id])
		}
	}
	return h
}

// differences returns the instances that the objects do not have just as a pool does.
func (all objects) differences(p pool) (ids idSet) {
	var found idSet
	for _, o := range all {
		for id := range o.members.ids().each {
			found |= only(id)
			if o.members[id] != p[id] {
				ids |= only(id)
			}
		}
	}
	return ids | p.ids()&^found
}

func (all objects) addresses() []string { return slices.Sorted(maps.Keys(all)) }

func (all objects) String() string {
	var parts []string
	for _, address := range all.addresses() {
		parts = append(parts, fmt.Sprint(address, all[address]))
	}
	return strings.Join(parts, " ")
}

// with returns the objects after some changes.
func (all objects) with(changes []change) objects {
	result := make(objects, len(all))
	maps.Copy(result, all)
	for _, c := range changes {
		if c.Action == state.Delete || c.Action == state.Forget {
			delete(result, c.Address)
		} else {
			result[c.Address] = c.after
		}
	}
	return result
}

type change struct {
	state.Change
	before, after object
}

func (c change) loses() bool { return c.Action != state.Create && c.Action != state.Update }

// plan is one of Terraform's. Its ID spells its changes out.
type plan struct {
	state.Plan
	changes  []change
	prior    objects
	wanted   pool
	version  int // of the module
	withheld []string
	scoped   bool // it has read only what it changes
}

func (p *plan) creates(address string) bool {
	return slices.ContainsFunc(p.changes, func(c change) bool { return c.Address == address && c.Action == state.Create })
}

// newPlan replaces a tainted object, and one of a module by key whose address changes.
func (m module) newPlan(prior, wanted objects, tainted string) *plan {
	p := &plan{prior: prior, version: m.version}
	for address, before := range prior {
		c := change{Change: state.Change{Address: address}, before: before}
		after, stays := wanted[address]
		switch c.after = after; {
		case !stays && m.edited && strings.HasPrefix(address, legacyPrefix):
			c.Action = state.Forget
		case !stays:
			c.Action = state.Delete
		case address == tainted, m.shape == byKey && moves(before.members, after.members) != 0:
			c.Action = state.Replace
		case after != before:
			c.Action = state.Update
		default:
			continue
		}
		p.changes = append(p.changes, c)
	}
	for address, after := range wanted {
		if _, exists := prior[address]; !exists {
			p.changes = append(p.changes, change{Change: state.Change{Address: address, Action: state.Create}, after: after})
		}
	}
	slices.SortFunc(p.changes, func(a, b change) int { return strings.Compare(a.Address, b.Address) })

	id := []string{"plan:"}
	for _, c := range p.changes {
		id = append(id, string(c.Action), c.Address, c.before.String()+">"+c.after.String())
	}
	p.ID, p.Resources = strings.Join(id, " "), len(prior)
	p.Counts, p.Changes = summarize(p.changes)
	return p
}

// moves returns the instances that two pools have at different addresses.
func moves(before, after pool) (ids idSet) {
	for id := range (before.ids() & after.ids()).each {
		if before[id].host != after[id].host {
			ids |= only(id)
		}
	}
	return ids
}

func summarize(changes []change) (counts state.Counts, listed []state.Change) {
	for _, c := range changes {
		counts.Count(c.Action)
		listed = append(listed, c.Change)
	}
	return counts, listed
}

// loses reports whether there is a plan, and it takes away the object at an address.
func (p *plan) loses(address string) bool {
	return p != nil && slices.ContainsFunc(p.changes, func(c change) bool { return c.Address == address && c.loses() })
}

// takes returns the instances that get traffic before the plan, and none after it.
func (p *plan) takes() (ids idSet) {
	for _, c := range p.changes {
		ids |= c.before.members.live()
	}
	return ids &^ p.wanted.live()
}

// handsOn returns the instances whose objects stay, for another instance at the same address.
func (p *plan) handsOn() (ids idSet) {
	for _, c := range p.changes {
		if c.Action == state.Update {
			ids |= c.before.members.ids() &^ c.after.members.ids()
		}
	}
	return ids
}

// offendsPolicy is the opinion of a guard's command: the instance a is to stay.
func (p *plan) offendsPolicy() bool { return p.takes().has(0) }

// infrastructure is a task's device, with its module, its state and its ledger.
type infrastructure struct {
	module module
	newest int // the module's version at its source
	device objects
	active holding // what the device acts on, which for a task with hooks is what they last committed
	state  objects

	emptyings   int    // by another host, so far
	conflict    string // names the latest loss of the state, until an operator chooses
	tainted     string // an address
	taints      int    // so far
	journal     string // the ID of a run that is applying, or died doing so
	hosted      bool   // so that run keeps its answers
	unanswered  string // the address of a create that it has sent in vain
	inDoubt     string // such an address, after a repair
	doubts      int    // so far
	rival       bool   // another daemon keeps the state
	versionGone bool   // the module's version can't be had
	inherited   bool
	retyped     bool
	isLarge     bool // it is said to have many more objects
	refusal     refusal
	pairs       pairs
	restored    bool // the state was written back, and no apply has read the device since
	stale       bool // a destroy has taken another object along, so the next plan reads the device
}

// pairs is what a device makes of two objects with one address.
type pairs string

const (
	takesPairs   pairs = "takes pairs"
	refusesPairs pairs = "refuses pairs"
	mergesPairs  pairs = "merges pairs" // so that the destroy of either takes both
)

// twinsOf returns the addresses of the other objects that have the host of an object's instance.
func (all objects) twinsOf(address string, o object) (twins []string) {
	for _, other := range all.addresses() {
		for id := range o.members.ids().each {
			if other != address && all[other].members.at(o.members[id].host) != 0 {
				twins = append(twins, other)
			}
		}
	}
	return twins
}

// refusal is some instances that can't be applied.
type refusal struct {
	of     idSet
	inPlan bool // or else only the device finds out
	named  bool // the error has the resource's address
	err    *failure.Error
}

func (i *infrastructure) commit() { i.active = i.device.holding() }

// outputs is empty for a module that has yet to be applied.
func (i *infrastructure) outputs() string { return i.state[commonAddress].common.input }
