package targets

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	member = "resource \"fw_host\" \"m\" { for_each = var.services }\n"
	byKey  = `fw_host.m["new.n1"] fw_host.m["old.n1"]`

	whole, needsPlan = "the whole device", "a plan"
)

// change has one instance come and one go. The state has 40 objects of fw_host.m, and 40 of fw_rule.many.
func change(t *testing.T, source, inner string) (_ Change, known bool) {
	tree := tfmodule.Tree{Modules: map[string]tfmodule.Module{}}
	for key, text := range map[string]string{"": `module "t" { services = var.services }`, "t": source, "t.inner": inner} {
		file := filepath.Join(t.TempDir(), "main.tf")
		testenv.Must(t, os.WriteFile(file, []byte(text), 0o600))
		tree.Modules[key] = tfmodule.Read([]string{file})
	}
	c := Change{State: statefile.State{Objects: map[string]statefile.Object{}}, Scope: workspace.Scope{
		Before:        map[string]snapshot.Instance{"old.n1": {ID: "old", Address: "10.0.0.1", Port: 80}},
		After:         map[string]snapshot.Instance{"new.n1": {ID: `n"${w}`, Address: "10.0.0.39", Port: 81}},
		OnlyInstances: true,
	}}
	for i := range 40 {
		c.State.Objects[fmt.Sprintf(`module.t.fw_host.m["10.0.0.%d"]`, i)] = statefile.Object{}
		c.State.Objects[fmt.Sprintf(`module.t.fw_rule.many[%d]`, i)] = statefile.Object{}
	}
	c.Reach, known = tree.Reach("t")
	return c, known
}

func spell(targets []string) string {
	if targets == nil {
		return whole
	}
	return strings.ReplaceAll(strings.Join(targets, " "), "module.t.", "")
}

func TestTargetsFromAModulesSource(t *testing.T) {
	forEach := func(expression string) string { return strings.Replace(member, "var.services", expression, 1) }
	for name, test := range map[string]struct{ source, inner, want string }{
		"each key":             {source: member + `resource "fw_zone" "z" {}`, want: byKey},
		"each ID":              {source: forEach(`{ for s in var.services : s.id => upper(s.id) if s.port > 0 }`), want: `fw_host.m["n\"$${w}"] fw_host.m["old"]`},
		"endpoints in a local": {source: forEach("local.e") + `locals { e = toset([for s in var.services : "${s.address}:${s.port}"]) }`, want: `fw_host.m["10.0.0.1:80"] fw_host.m["10.0.0.39:81"]`},
		"groups by port":       {source: forEach(`{ for k, s in var.services : s.port => k... }`), want: `fw_host.m["80"] fw_host.m["81"]`},

		"a list of them":         {source: member + `resource "fw_group" "g" { members = values(fw_host.m)[*].id }`, want: "fw_group.g " + byKey},
		"a commit after them":    {source: member + `resource "fw_commit" "c" { depends_on = [fw_host.m] }`, want: "fw_commit.c " + byKey},
		"a commit by the clock":  {source: member + `resource "fw_commit" "c" { at = "x${timestamp()}" }`, want: "fw_commit.c " + byKey},
		"a list from a lookup":   {source: member + "data \"dns\" \"d\" {}\n" + `resource "fw_group" "g" { members = data.dns.d.all }`, want: "data.dns.d fw_group.g " + byKey},
		"a lookup that refuses":  {source: member + `data "http" "ok" { body = var.services }`, want: "data.http.ok " + byKey},
		"a trigger":              {source: member + "resource \"fw_commit\" \"c\" {\nlifecycle { replace_triggered_by = [fw_zone.z] }\n}", want: "fw_commit.c " + byKey},
		"another module":         {source: member + `module "inner" { all = var.services }`, inner: `resource "fw_group" "g" { members = var.all }`, want: byKey + " module.inner"},
		"an output of many":      {source: member + "resource \"fw_rule\" \"many\" {}\n" + `output "o" { value = fw_rule.many }`, want: byKey + " fw_rule.many[0]"},
		"an output of a lookup":  {source: member + "data \"dns\" \"d\" {}\n" + `output "o" { value = [data.dns.d.all, fw_host.m] }`, want: "data.dns.d " + byKey},
		"an output of the input": {source: member + `output "o" { value = length(var.services) }`, want: whole},
		"a provider of them":     {source: member + `provider "fw" { host = keys(var.services)[0] }`, want: whole},
		"a broken file":          {source: member, inner: "resource {{", want: whole},

		"a key from a function":   {source: forEach(`{ for s in var.services : lower(s.id) => s }`), want: needsPlan},
		"a key that one lacks":    {source: forEach(`{ for s in var.services : s.meta.pool => s if can(s.meta.pool) }`), want: needsPlan},
		"a value from the others": {source: forEach(`{ for s in var.services : s.id => length(var.services) }`), want: needsPlan},
		"a share of the whole":    {source: "locals { n = length(var.services) }\nresource \"fw_host\" \"m\" {\nfor_each = var.services\nlimit { share = 1 / local.n }\n}", want: needsPlan},
		"a validation":            {source: member + `module "inner" { all = var.services }`, inner: "variable \"all\" {\nvalidation { condition = length(var.all) < 9 }\n}", want: needsPlan},
		"a precondition":          {source: member + `module "inner" { all = var.services }`, inner: "output \"o\" {\nprecondition { condition = length(var.all) < 9 }\n}", want: needsPlan},
		"a count":                 {source: `resource "fw_host" "m" { count = length(var.services) }`, want: needsPlan},
		"an override":             {source: member + `resource "fw_host" "m" { peers = var.services }`, want: needsPlan},
	} {
		got := whole
		if c, known := change(t, test.source, test.inner); known {
			targets, known := c.FromSource()
			got = spell(targets)
			if !known {
				got = needsPlan
			}
		}
		testenv.Equal(t, name, got, test.want)
	}
}

func TestTargetsFromAPlan(t *testing.T) {
	c, _ := change(t, member, "")
	c.OnlyInstances = false
	_, known := c.FromSource()
	testenv.Equal(t, "known with other input", known, false)
	testenv.Equal(t, "an object that the instance joins", spell(c.FromPlan([]string{"module.t.fw_rule.many[3]"})), `fw_host.m["10.0.0.39"] fw_rule.many[3]`)
	testenv.Equal(t, "no change", spell(c.FromPlan(nil)), whole)
	testenv.Equal(t, "most of the device", spell(c.FromPlan([]string{"module.t.fw_rule.many"})), whole)
}

func TestARepairTakesAlongWhatTheClockHides(t *testing.T) {
	for note, want := range map[string]string{`"x"`: "fw_zone.z", "timestamp()": "fw_rule.many fw_zone.z"} {
		c, _ := change(t, "resource \"fw_rule\" \"many\" {\nzone = fw_zone.z.id\nnote = "+note+"\n}", "")
		c.Scope = workspace.Scope{Drifted: []string{"module.t.fw_zone.z"}}
		targets, _ := c.FromSource()
		testenv.Equal(t, "with a note of "+note, spell(targets), want)
	}
}

func TestAPlanThatStrandsOtherObjects(t *testing.T) {
	const host, rules = `module.t.fw_host.m["10.0.0.1"]`, "module.t.fw_rule.many"
	c, _ := change(t, member, "")
	resources := map[string]tfmodule.Resource{rules: {Dependencies: []string{"module.t.fw_host.m"}}}
	for name, test := range map[string]struct {
		action  state.Action
		targets []string
		want    bool
	}{
		"an update":                      {state.Update, []string{host}, false},
		"a removal that was foreseen":    {state.Delete, []string{host}, false},
		"a removal that was not":         {state.Delete, []string{rules + "[0]"}, true},
		"a replacement":                  {state.Replace, []string{host}, true},
		"a replacement with all that go": {state.Replace, []string{host, rules}, false},
	} {
		testenv.Equal(t, name, HidesDependents(test.targets, map[string]state.Action{host: test.action}, resources, c.State), test.want)
	}
}
