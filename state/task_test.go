package state

import (
	"encoding/json"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

func TestAnOldMemoryKeepsItsApprovals(t *testing.T) {
	const stored = `{"hold": {"reason": {"code": "guard_tripped"}, "plan": {"id": "p"}, "replace_tainted": true, "taints": "t"}, "approval": {"by": "ops", "code": "guard_tripped", "plan": "p"}}`
	var m Memory
	if err := json.Unmarshal([]byte(stored), &m); err != nil || len(m.Approvals) != 2 || m.Hold.ID == "" || m.Hold.Plan.ID != "p" {
		t.Fatalf("got %+v, %v", m, err)
	}
	if taints, plan := m.Approvals[0], m.Approvals[1]; taints.Code != failure.ResourceTainted || taints.Subject != "t" || plan.By != "ops" || plan.Expires.IsZero() {
		t.Errorf("the approvals are %+v", m.Approvals)
	}
}
