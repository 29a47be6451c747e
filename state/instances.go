package state

import "time"

// Timers are what a task remembers of single instances, each by its key in the
// services variable. The maps never change: new ones replace them.
type Timers struct {
	Waiting     map[string]time.Time  `json:"waiting,omitempty"`  // since when it has been in Consul
	Draining    map[string]time.Time  `json:"draining,omitempty"` // since when the device has had it as draining
	Quarantined map[string]Quarantine `json:"quarantined,omitempty"`
	// Missing has since when an instance is waited for that left Consul with most others. A zero time ends the wait.
	Missing map[string]time.Time `json:"missing,omitempty"`
	// Unreturned has the instances that Consul has lost with its data, each with when the latest of the others came back.
	Unreturned map[string]time.Time `json:"unreturned,omitempty"`
	// Evicted has the instances that must go with no drain, each with the successors that conflict with it. With none, a dependency has evicted it.
	Evicted map[string][]string `json:"evicted,omitempty"`
}

// Quarantine is a change to one instance that has made a run fail.
type Quarantine struct {
	Fingerprint uint64    `json:"fingerprint,string"` // of the instance; 0 for its removal
	Error       string    `json:"error"`
	Run         string    `json:"run,omitempty"` // that has failed with it
	Since       time.Time `json:"since,omitzero"`
	Until       time.Time `json:"until"`
	// InUse means that the change is not at fault: another task still has the object that it would adopt.
	InUse bool `json:"in_use,omitempty"`
}

// Basis sums up what the last successful run was made from, besides its instances.
type Basis struct {
	Definition   string `json:"definition,omitempty"`   // the module and the variables
	Rest         string `json:"rest,omitempty"`         // Consul's other data
	Outputs      string `json:"outputs,omitempty"`      // that the module gave
	Versions     string `json:"versions,omitempty"`     // the ID of the Versions
	Dependencies string `json:"dependencies,omitempty"` // the outputs of the dependencies
	// UsesOutputs means that the module takes its dependencies' outputs.
	UsesOutputs bool `json:"uses_outputs,omitempty"`
	UsesWeights bool `json:"uses_weights,omitempty"` // the module takes the instances' weights
	// HadObjects is false of a module that has only outputs.
	HadObjects bool `json:"had_objects,omitempty"`
	// Unsettled means that the dependencies' outputs were read while a dependency was changing.
	Unsettled bool `json:"unsettled,omitempty"`
}

// Standing says why an instance is not applied as Consul has it.
type Standing struct {
	Key      string       `json:"key"`
	ID       string       `json:"id"`
	Service  string       `json:"service"`
	Endpoint string       `json:"endpoint"`
	Kind     StandingKind `json:"standing"`
	Leaving  bool         `json:"leaving,omitempty"` // Consul no longer has it
	Reason   string       `json:"reason"`
	Until    time.Time    `json:"until,omitzero"`
	Run      string       `json:"run,omitempty"`       // whose failure is the reason
	OnDevice Presence     `json:"on_device,omitempty"` // empty in a preview
}

// StandingKind is the rule that an instance is under.
type StandingKind string

// The kinds of standing.
const (
	Waiting     StandingKind = "waiting"     // for stable_for
	Missing     StandingKind = "missing"     // with most others, for the buffer period's max; or since Consul lost its data
	Draining    StandingKind = "draining"    // for drain
	Quarantined StandingKind = "quarantined" // since it makes the run fail
	Gated       StandingKind = "gated"       // by a freeze or a pause
	Ordered     StandingKind = "ordered"     // behind another task

	// No rule of a roster gives these.
	Kept    StandingKind = "kept"    // for drain, by a module that ignores status
	Pending StandingKind = "pending" // until a run has brought it in step
)
