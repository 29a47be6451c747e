package taskset

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestAnOverrideStandsUntilItsBlockChanges(t *testing.T) {
	cfg := &config.Config{Tasks: []config.Task{
		{Name: "kept", Enabled: true, BlockDigest: "same"}, {Name: "edited", Enabled: true, BlockDigest: "new"},
		{Name: "rolling", Enabled: true, BlockDigest: "this member's"},
		{Name: "deleted", BlockDigest: "same"}, {Name: "adopted", Enabled: true, BlockDigest: "new"},
	}}
	set := New(cfg, nil)
	for _, o := range []state.Override{
		{Name: "kept", BlockDigest: "same", Enabled: new(false)},
		{Name: "edited", BlockDigest: "old", Deleted: true},
		{Name: "rolling", BlockDigest: "another's", Configs: []string{cfg.Digest()}, Enabled: new(false)},
		{Name: "deleted", BlockDigest: "same", Deleted: true},
		{Name: "adopted", Task: []byte("{}")},
		{Name: "removed", BlockDigest: "old", Enabled: new(true)},
	} {
		set.Put(o)
	}

	got := map[string]string{"unsettled": fmt.Sprint(set.OverridesToSettle())}
	for _, name := range set.Names() {
		d := set.Definition(name)
		got[name] = fmt.Sprintf("overridden=%v enabled=%v", d.Overridden, d.Task.Enabled)
	}
	want := map[string]string{
		"kept": "overridden=true enabled=false", "rolling": "overridden=true enabled=false",
		"edited": "overridden=false enabled=true", "adopted": "overridden=false enabled=true",
		"unsettled": "[adopted edited] [rolling]",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func load(t *testing.T, text string) *config.Config {
	path := filepath.Join(t.TempDir(), "lockstep.hcl")
	testenv.Must(t, os.WriteFile(path, []byte(text), 0o600))
	cfg, err := config.Load([]config.Source{{Path: path}})
	testenv.Must(t, err)
	return cfg
}

func create(s *Set, name, more string) error {
	o, err := s.Edited(name, nil, func(o *state.Override) {
		o.Task = fmt.Appendf(nil, `{"name": %q, "module": "./m", "condition": {"services": {"names": ["web"]}}%s}`, name, more)
	})
	if err == nil {
		s.Put(o)
	}
	return err
}

func TestAChangeThatBreaksAStoredTaskIsRefused(t *testing.T) {
	const needy = `, "providers": ["device.b"]`
	with, without := load(t, `terraform_provider "device" { alias = "b" }`), load(t, `terraform_provider "device" {}`)
	if err := create(New(without, nil), "needy", needy); err == nil || !strings.Contains(err.Error(), "device.b") {
		t.Errorf("creating it: %v", err)
	}
	set := New(with, nil)
	testenv.Must(t, create(set, "needy", needy))
	if _, err := set.Reloaded(without); err == nil || !strings.Contains(err.Error(), "device.b") {
		t.Errorf("reloading: %v", err)
	}
}

func TestAnEditCostsTheSameHoweverManyTasksThereAre(t *testing.T) {
	set := New(load(t, ""), nil)
	cost := func() float64 { return testing.AllocsPerRun(10, func() { testenv.Must(t, create(set, "edited", "")) }) }
	few := cost()
	for i := range 700 {
		testenv.Must(t, create(set, fmt.Sprint("task", i), ""))
	}
	if many := cost(); many > few*1.5 {
		t.Errorf("an edit allocates %v times among no tasks, and %v among 700", few, many)
	}
}
