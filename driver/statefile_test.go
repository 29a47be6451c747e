package driver

import (
	"fmt"
	"strings"
	"testing"
)

// stateOf builds a state from words such as "a=1".
func stateOf(t *testing.T, lineage string, serial int, objects string) stateFile {
	var instances []string
	for object := range strings.FieldsSeq(objects) {
		key, value, _ := strings.Cut(object, "=")
		instances = append(instances, fmt.Sprintf(`{"index_key": %q, "attributes": {"id": %q}}`, key, value))
	}
	s, err := parseState(fmt.Appendf(nil, `{"lineage": %q, "serial": %d, "outputs": {}, "resources": [
{"module": "module.m", "mode": "managed", "type": "t", "name": "n", "instances": [%s]}]}`, lineage, serial, strings.Join(instances, ",")))
	must(t, err)
	return s
}

func TestOnlyARunsOwnWritesMayBeOverwritten(t *testing.T) {
	base, final := stateOf(t, "L", 5, "a=1 b=1 c=1"), stateOf(t, "L", 9, "a=1 b=2 d=1 e=1")
	for what, c := range map[string]struct {
		backend stateFile
		foreign bool
	}{
		"untouched":               {base, false},
		"gone":                    {stateFile{}, false},
		"one of its checkpoints":  {stateOf(t, "L", 7, "a=1 b=2 d=1"), false},
		"another lineage":         {stateOf(t, "M", 5, "a=1 b=1 c=1"), true},
		"only the serial rose":    {stateOf(t, "L", 6, "a=1 b=1 c=1"), true},
		"a later serial":          {stateOf(t, "L", 9, "a=1 b=2 d=1"), true},
		"an object was added":     {stateOf(t, "L", 6, "a=1 b=1 c=1 x=1"), true},
		"an object was removed":   {stateOf(t, "L", 6, "b=1 c=1"), true},
		"an object was made anew": {stateOf(t, "L", 6, "a=1 b=1 c=1 d=7"), true},
	} {
		if sign := c.backend.foreignWrite(base, final); (sign != "") != c.foreign {
			t.Errorf("%s: %q", what, sign)
		}
	}
	if base.foreignWrite(stateFile{}, final) == "" {
		t.Error("nothing can be shown without the earlier state")
	}
}

func TestAFileWithAnUnknownObjectIsNeverSetAside(t *testing.T) {
	base, final := stateOf(t, "L", 1, "a=1"), stateOf(t, "L", 2, "a=1 b=2")
	for backend, want := range map[string]bool{"a=1 b=2 c=3": true, "b=2": true, "a=1": false, "a=1 b=9": false} {
		if got := stateOf(t, "L", 9, backend).knowsAllMadeBy(base, final); got != want {
			t.Errorf("%s: got %v", backend, got)
		}
	}
}

func TestAddressesAreSpeltAsTerraformSpellsThem(t *testing.T) {
	if s := stateOf(t, "L", 1, `${"}=7`); s.objects[`module.m.t.n["$${\"}"]`].id() != "7" {
		t.Error(s.objects)
	}
}
