package state

import "time"

// Journal is what a run has begun and finished, written as it goes. A journal
// that the next run finds belongs to a run that died. It holds addresses and
// IDs, never attribute values.
type Journal struct {
	RunID      string    `json:"run_id"`
	Who        string    `json:"who"`               // user@host, as Terraform writes it into a lock
	Session    string    `json:"session,omitempty"` // the Consul session that lived as long as the run
	Checkpoint string    `json:"checkpoint"`
	Start      time.Time `json:"start_time"`
	Updated    time.Time `json:"updated"`

	// Rendered is a digest of the module and the values that the run has applied.
	Rendered string `json:"rendered,omitempty"`

	Entries []JournalEntry `json:"entries,omitempty"`
	Omitted int            `json:"omitted,omitempty"` // entries left out to bound the size

	// Answers is the name under which the run keeps its providers' answers, if it does.
	// The release 426ecca has its own in UnboundAnswers, and could not read these.
	Answers        string `json:"calls,omitempty"`
	UnboundAnswers string `json:"answers,omitempty"`
	// Claims has a digest of each object that the run is about to adopt, or to create after it has looked for it.
	Claims []string `json:"claims,omitempty"`
	// Resumed is when a later run of the release 426ecca last began a command to recover from this one.
	Resumed   time.Time `json:"resumed,omitzero"`
	ResumedBy string    `json:"resumed_by,omitempty"` // as Who

	RecoveryErrors int `json:"setbacks,omitempty"` // passing errors that its recovery has met
	// AnswersRestored marks a dead run whose kept answers are in the state. It gets any other object only by a claim.
	AnswersRestored bool `json:"answers_restored,omitempty"`

	// Reported marks a run that outlived its Terraform and is in the history.
	// What Terraform left behind is still to be cleared up.
	Reported bool `json:"reported,omitempty"`
}

// JournalEntry is the progress of one action on one resource.
type JournalEntry struct {
	Address string `json:"address"`
	Action  Action `json:"action"`
	Step    Step   `json:"step"`
	ID      string `json:"id,omitempty"`
	// EndedBadly marks an error that was not a passing one.
	EndedBadly bool `json:"ended_badly,omitempty"`
	// Former is the ID, or else the name, of the object that a create's address had before the run.
	Former string `json:"former,omitempty"`
	// Triggered marks a replacement that replace_triggered_by has asked for.
	Triggered bool `json:"triggered,omitempty"`
	// From is where a plan moves the object from.
	From string `json:"-"`
	// Sent has, as JSON, the values of a create that got no answer. They are secret, and come from the kept answers.
	Sent string `json:"-"`
}

// Step is how far an action got.
type Step string

// The steps of an action, in order.
const (
	StepPlanned      Step = "planned"
	StepStarted      Step = "started"
	StepProvisioning Step = "provisioning"
	StepDone         Step = "done"
	StepErrored      Step = "errored"
)

// Orphan is an object that a run may have made, and that the state does not show.
type Orphan struct {
	ID    string    `json:"id,omitempty"`
	RunID string    `json:"run_id"`
	At    time.Time `json:"at"`
	// Guess is an ID under which it was looked for. Sure means that it could have no other.
	Guess string `json:"guess,omitempty"`
	Sure  bool   `json:"sure,omitempty"`
	Ours  bool   `json:"ours,omitempty"` // it was found, and is certainly that run's
	// InDoubt means that its create was sent, and that its object has not been ruled out.
	InDoubt bool `json:"in_doubt,omitempty"`
	// Arguments is a digest of what was planned, if the same create may be sent again: its ID follows from them.
	Arguments string `json:"arguments,omitempty"`
}
