package templates

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	tfjson "github.com/hashicorp/terraform-json"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

var update = flag.Bool("update", false, "rewrite the golden file")

func TestRender(t *testing.T) {
	none := map[string]string{}
	files, err := Render(Input{
		Task:    config.Task{Name: "web", Module: "org/pool/lb", Version: "1.0", Variables: map[string]string{"size": "[1, 2]"}},
		Source:  "org/pool/lb",
		Backend: config.Backend{Type: "consul", Args: map[string]cty.Value{"path": cty.StringVal("p"), "gzip": cty.True}},
		Providers: []config.Provider{{Name: "lb", Required: config.RequiredProvider{Source: "org/lb", Version: "~> 2"}, Args: map[string]cty.Value{
			"hosts": cty.StringVal("one"), "auth": cty.ObjectVal(map[string]cty.Value{"password": cty.StringVal("secret")}),
		}}},
		Schemas: map[string]*tfjson.SchemaBlock{"lb": {
			Attributes:   map[string]*tfjson.SchemaAttribute{"hosts": {AttributeType: cty.Set(cty.String)}},
			NestedBlocks: map[string]*tfjson.SchemaBlockType{"auth": {}},
		}},
		Sensitive: true,
		Snapshot: snapshot.Snapshot{KV: map[string]string{"for": "${1+1}"}, Catalog: map[string][]string{}, Services: map[string]snapshot.Instance{
			"a.n.dc1": {ID: "a", Port: 80, Tags: []string{"t"}, Meta: none, NodeMeta: none, NodeTaggedAddresses: none, UserDefinedMeta: none},
		}},
	})
	if err != nil {
		t.Fatal(err)
	}
	var got []byte
	for _, name := range slices.Sorted(maps.Keys(files)) {
		got = fmt.Appendf(got, "-- %s --\n%s", name, files[name])
	}

	const golden = "testdata/root.golden"
	if *update {
		if err := os.WriteFile(golden, got, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(golden)
	if diff := cmp.Diff(string(want), string(got)); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestASharedValueNeverTakesANameThatLockstepUses(t *testing.T) {
	for _, name := range []string{"lb", "service_name"} {
		in := Input{
			Task:      config.Task{Name: "pool-web", Service: "web", Variables: map[string]string{name: `"shared"`}, OptionalVariables: []string{name}},
			Providers: []config.Provider{{Name: "lb"}},
			Module:    Module{Complete: true},
		}
		if files, err := Render(in); err != nil || files[moduleValuesFile] != nil {
			t.Errorf("%s, which the module does not declare: got %q and %v", name, files[moduleValuesFile], err)
		}
		in.Module.Variables = map[string]cty.Type{name: cty.String}
		if _, err := Render(in); failure.CodeOf(err) != failure.ModuleInvalid {
			t.Errorf("%s, which the module declares: got %v", name, err)
		}
	}
	files, err := Render(Input{
		Task:      config.Task{Name: "web", Variables: map[string]string{"lb": `"shared"`}, OptionalVariables: []string{"lb"}},
		Providers: []config.Provider{{Name: "lb"}},
	})
	if err != nil || bytes.Contains(files[moduleValuesFile], []byte("shared")) {
		t.Errorf("before the module is downloaded: got %q and %v", files[moduleValuesFile], err)
	}
}
