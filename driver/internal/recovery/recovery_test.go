package recovery

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

var (
	web  = Task{Name: "web", ConfigFlags: []string{"-config-dir=my conf"}, Mask: strings.NewReplacer("secret", "***").Replace}
	noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
)

// a is the address of the object that stateOf calls "a".
const a = `module.m.t.n["a"]`

// stateOf builds a state from words such as "a=1", or "a=1!" for a tainted object.
func stateOf(t *testing.T, lineage string, serial int, objects string) statefile.State {
	t.Helper()
	var instances []string
	for object := range strings.FieldsSeq(objects) {
		object, tainted := strings.CutSuffix(object, "!")
		key, id, _ := strings.Cut(object, "=")
		instances = append(instances, fmt.Sprintf(`{"index_key": %q, "status": %q, "attributes": {"id": %q}}`, key, map[bool]string{true: "tainted"}[tainted], id))
	}
	s, err := statefile.Parse(fmt.Appendf(nil, `{"lineage": %q, "serial": %d, "outputs": {}, "resources": [
{"module": "module.m", "mode": "managed", "type": "t", "name": "n", "instances": [%s]}]}`, lineage, serial, strings.Join(instances, ",")))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func step(action state.Action, step state.Step, id string) []state.JournalEntry {
	return []state.JournalEntry{{Address: a, Action: action, Step: step, ID: id}}
}

func failedAt(address string, code failure.Code) []*failure.Error {
	return []*failure.Error{{Code: code, Message: "why", Address: address}}
}
