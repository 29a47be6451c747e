package statefile

import (
	"maps"
	"slices"
	"testing"
)

func TestAddressesAreSpeltAsTerraformSpellsThem(t *testing.T) {
	s, err := Parse([]byte(`{"resources": [
  {"module": "module.m", "mode": "managed", "type": "t", "name": "each", "instances": [{"index_key": "${\"}", "attributes": {"id": 7}}]},
  {"mode": "managed", "type": "t", "name": "count", "instances": [{"index_key": 2, "status": "tainted"}, {"index_key": 2, "deposed": "ab", "status": "tainted"}]},
  {"mode": "data", "type": "t", "name": "read", "instances": [{}]}]}`))
	if err != nil {
		t.Fatal(err)
	}
	want := []string{`module.m.t.each["$${\"}"]`, "t.count[2]", "t.count[2] (deposed ab)"}
	if got := slices.Sorted(maps.Keys(s.Objects)); !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
	if s.Objects[want[0]].ID() != "7" || !s.Objects[want[1]].Tainted || s.Objects[want[2]].Tainted {
		t.Errorf("%+v", s.Objects)
	}
}
