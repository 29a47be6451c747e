package state

import "fmt"

// MaxChanges is how many changes a plan or a run lists. Its Counts cover all.
const MaxChanges = 500

// Plan is what may be kept of a Terraform plan: the saved file holds secrets.
type Plan struct {
	ID        string   `json:"id"`   // a digest of the changes: equal plans have equal IDs
	Text      string   `json:"text"` // with secrets masked
	Counts    Counts   `json:"counts"`
	Changes   []Change `json:"changes,omitempty"`
	Adopts    []string `json:"adopts,omitempty"` // the first of the existing objects that it imports
	Outputs   bool     `json:"outputs_change,omitempty"`
	Resources int      `json:"resources"` // managed objects in the state before it
}

// HasChanges reports what `terraform plan -detailed-exitcode` would: outputs count.
func (p *Plan) HasChanges() bool { return p.Counts.Any() || p.Outputs || len(p.Adopts) > 0 }

// Change is one action on one resource.
type Change struct {
	Address string `json:"address"`
	Action  Action `json:"action"`
}

// Action is what Terraform does to a resource.
type Action string

// The actions.
const (
	Create  Action = "create"
	Update  Action = "update"
	Delete  Action = "delete"
	Replace Action = "replace"
)

// Counts sums up changes as Terraform does: a replacement adds one and destroys one.
type Counts struct {
	Add     int `json:"add"`
	Change  int `json:"change"`
	Destroy int `json:"destroy"`
}

// Plus adds two counts.
func (c Counts) Plus(more Counts) Counts {
	return Counts{Add: c.Add + more.Add, Change: c.Change + more.Change, Destroy: c.Destroy + more.Destroy}
}

// Count counts one action.
func (c *Counts) Count(action Action) {
	if action == Create || action == Replace {
		c.Add++
	}
	if action == Delete || action == Replace {
		c.Destroy++
	}
	if action == Update {
		c.Change++
	}
}

func (c Counts) String() string {
	return fmt.Sprintf("%d added, %d changed, %d destroyed", c.Add, c.Change, c.Destroy)
}

// Any reports whether anything changes.
func (c Counts) Any() bool { return c != Counts{} }
