package state

import (
	"slices"
	"time"
)

// Ledger is what Lockstep knows about one Terraform state that the state itself
// does not say. Only the holder of that state's lock reads or writes it.
type Ledger struct {
	Updated  time.Time         `json:"updated"`
	Journal  *Journal          `json:"journal,omitempty"`
	Orphans  map[string]Orphan `json:"orphans,omitempty"` // by address
	Taints   Taints            `json:"taints,omitempty"`
	LastSeen *StateVersion     `json:"mark,omitempty"`
	// Server is a digest of the server that had that state, for a backend that can have several.
	Server string `json:"server,omitempty"`
	// Backend and Services tell the task's own ledger from that of another deployment, once its backend is changed.
	Backend  string   `json:"backend,omitempty"`
	Services []string `json:"services,omitempty"`
	// Providers has the version of each provider that the task last ran with, by address.
	Providers      map[string]string `json:"providers,omitempty"`
	Modules        Modules           `json:"modules,omitzero"`
	VersionHistory VersionHistory    `json:"version_history,omitzero"`
	// Stale means that a device may differ from the state, so no apply may leave out its refresh.
	Stale bool `json:"stale,omitempty"`
	// Restored is when Consul was found to have lost the state or the ledger, until an apply has read the device.
	Restored time.Time `json:"restored,omitzero"`
	// Inherited means that the state has come from another program, name or task, and this task has not changed it yet.
	Inherited bool `json:"inherited,omitempty"`
	// TextVariables means that the state was made with each string variable's text as it is
	// written. CTS and earlier releases made a number of "1.10" first.
	TextVariables bool `json:"text_variables,omitempty"`
	// OutputsKept means that the state has all outputs that the module had then. CTS and 17abe5a kept none.
	OutputsKept bool `json:"outputs_kept,omitempty"`
	// RenamedFrom is the task whose state has been taken over.
	RenamedFrom string `json:"renamed_from,omitempty"`
	// RenamedTo is the task that has taken this one's state over. The ledger then has only this and RenamedFrom.
	RenamedTo string `json:"renamed_to,omitempty"`
	// FollowUp is what has to be done before a run may be called a success.
	FollowUp FollowUp `json:"owed,omitzero"`
	// Owner is the daemon that last ran the task, if one has.
	Owner *Owner `json:"owner,omitempty"`
	// LastRun is the ID of the latest run that has planned, on whatever host.
	LastRun string `json:"last_run,omitempty"`
	// Unread says when each object was made that is new and has not been read yet, by a digest of its ID.
	Unread map[string]time.Time `json:"unread,omitempty"`
}

// MustTakeOver reports whether a task's renamed_from, which may be empty, is still to be carried out.
// That is so again once the task has given its state away.
func (l Ledger) MustTakeOver(from string) bool {
	return from != "" && (l.RenamedFrom != from || l.RenamedTo != "")
}

// FollowUp has the addresses of the objects to read again, and of the actions to run, before a run counts as a success.
type FollowUp struct {
	Touched []string `json:"touched,omitempty"` // by a call that failed, and not read since
	Created []string `json:"created,omitempty"` // since the last success
	// Raced means that a destroy has ended after one of those creates began.
	Raced   bool     `json:"raced,omitempty"`
	Actions []string `json:"actions,omitempty"` // that were due, and have not run
	// Destroyed means that a destroy has ended since the last refresh, so the objects that remain are to be read.
	Destroyed bool     `json:"destroyed,omitempty"`
	Found     []string `json:"found,omitempty"` // by a read since the last destroy
	// Adopted has the objects that were imported, and that another task may have destroyed just after they were read.
	Adopted []string `json:"adopted,omitempty"`
	// FoundWrong has the objects that a read has found wrong, since the last success.
	FoundWrong []string `json:"mending,omitempty"`
}

// WithAddresses returns a copy in which each address is moved.
func (o FollowUp) WithAddresses(move func(string) string) FollowUp {
	for _, addresses := range []*[]string{&o.Touched, &o.Created, &o.Actions, &o.Found, &o.Adopted, &o.FoundWrong} {
		*addresses = slices.Clone(*addresses)
		for i, address := range *addresses {
			(*addresses)[i] = move(address)
		}
	}
	return o
}

// StateVersion describes the state as Lockstep last saw it, so that its loss is noticed.
type StateVersion struct { //nolint:revive // of a Terraform state, where Versions are of modules and providers
	Lineage   string `json:"lineage"`
	Serial    uint64 `json:"serial"`
	Resources int    `json:"resources"`
	Host      string `json:"host,omitempty"` // that has a copy of it
	// Replaces is the lineage that an operator has rolled back from, until the next run.
	Replaces string `json:"replaces,omitempty"`
}

// Owner is a daemon or a cluster that keeps a state in step.
type Owner struct {
	ID     string `json:"id"`
	Who    string `json:"who"`    // user@host
	Module string `json:"module"` // a digest
	// Seen is when a Lockstep with another module last found it running.
	Seen time.Time `json:"seen,omitzero"`
}

// LockingCommand is one of Terraform's that may have left the backend's lock behind.
// A lock that Who took between From and Until is that command's.
type LockingCommand struct {
	Who   string    `json:"who"` // user@host, as Terraform writes it into a lock
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
	// Refused means that it failed to take the lock. It has taken it all the same if the backend's answer was lost.
	// Or else somebody on its host took the lock at that moment.
	Refused bool `json:"refused,omitempty"`
}
