package taskset

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/state"
)

// In these scripts, a catalog lists services, with :KIND after a proxy. A step may end in "drop TASK".
// What follows is the set's tasks, with ? after one whose service is gone, and ! after a surplus one.
func TestWhichServicesASetHasTasksFor(t *testing.T) {
	for name, test := range map[string]struct {
		selection, more string
		released        []string // the services for which an earlier release has made tasks
		steps           [][2]string
	}{
		"proxies are left out": {steps: [][2]string{
			{"web web-proxy:connect-proxy edge:mesh-gateway", "p-web"},
			{"web web:connect-proxy", "p-web"},
			{"web:connect-proxy", "p-web?"},
		}},
		"unless they are asked for": {selection: `filter = "Service.Kind != \"\""`, steps: [][2]string{{"edge:mesh-gateway", "p-edge"}}},
		"lower case is preferred":   {steps: [][2]string{{"WEB web Web", "p-web"}, {"Web", "p-web"}, {"", "p-web?"}, {"WEB", "p-web"}}},
		"the first spelling stays": {steps: [][2]string{
			{"Web", "p-Web"}, {"Web web", "p-Web"}, {"web", "p-Web"}, {"drop p-Web", ""}, {"web", "p-Web"},
		}},
		"the regexp has a say only in joining": {selection: `regexp = "^web$"`, steps: [][2]string{{"Web", ""}, {"Web web", "p-web"}, {"Web", "p-web"}}},
		"a task of the files takes the place of any spelling": {
			more: `task { name = "p-web", module = "./m", condition "nodes" {} }`, steps: [][2]string{{"Web", ""}},
		},
		"a release's task for a sidecar stays until it is deleted": {released: []string{"web", "side"}, steps: [][2]string{
			{"web side:connect-proxy", "p-side! p-web"}, {"web", "p-side? p-web"}, {"web side:connect-proxy", "p-side! p-web"},
			{"web side:connect-proxy drop p-side", "p-web"}, {"web side:connect-proxy", "p-web"},
		}},
		"and so do its tasks for two spellings": {released: []string{"web", "Web"}, steps: [][2]string{
			{"web Web", "p-Web! p-web!"}, {"web", "p-Web! p-web!"}, {"web drop p-web", "p-Web"}, {"web Web", "p-Web"},
			{"drop p-Web", ""}, {"web Web", "p-Web"},
		}},
	} {
		if test.selection == "" {
			test.selection = `tag = "lb"`
		}
		cfg := load(t, `task_set "p" { module = "./m", for_each "service" { `+test.selection+" } }\n"+test.more)
		set, members, now := cfg.TaskSets[0], map[string]state.SetMember{}, time.Unix(0, 0)
		for _, service := range test.released {
			members["p-"+service] = state.SetMember{Set: "p", Service: service, Task: "p-" + service}
		}
		for _, step := range test.steps {
			now = now.Add(time.Minute)
			services, dropped, _ := strings.Cut(step[0], "drop ")
			if m, found := members[dropped]; found {
				m.Dropped = now
				members[dropped] = m
			}
			kinds := map[string][]string{}
			for entry := range strings.FieldsSeq(services) {
				service, kind, _ := strings.Cut(entry, ":")
				kinds[service] = append(kinds[service], kind)
			}
			catalog := NewCatalog(set, kinds, 1)
			joined, changed := MemberChanges(now, set, catalog, members)
			for _, m := range append(joined, changed...) {
				members[m.Task] = m
			}
			var got []string
			for _, task := range slices.Sorted(maps.Keys(TasksOf(cfg, members))) {
				switch {
				case !members[task].Gone.IsZero():
					task += "?"
				case Surplus(set, catalog, members)[task] != "":
					task += "!"
				}
				got = append(got, task)
			}
			if strings.Join(got, " ") != step[1] {
				t.Errorf("%s: after %q the tasks are %v, want %s", name, step[0], got, step[1])
			}
		}
	}
}

func TestARenamedSetTakesOverEachTaskAsItStands(t *testing.T) {
	cfg := load(t, `task_set "p" { module = "./m", renamed_from = "o", for_each "service" { tag = "lb" } }
task { name = "o-own", module = "./m", condition "nodes" {} }`)
	set, then, now := cfg.TaskSets[0], time.Unix(1, 0), time.Unix(2, 0)
	members := map[string]state.SetMember{
		"o-Web":     {Set: "o", Service: "Web", Task: "o-Web"},
		"o-gone":    {Set: "o", Service: "gone", Task: "o-gone", Gone: then},
		"o-Back":    {Set: "o", Service: "Back", Task: "o-Back", Gone: then, Dropped: then},
		"o-dropped": {Set: "o", Service: "dropped", Task: "o-dropped", Gone: then, Dropped: then},
		"o-own":     {Set: "o", Service: "own", Task: "o-own"},
	}
	catalog := NewCatalog(set, map[string][]string{"web": {""}, "back": {""}, "new": {""}, "own": {""}}, 1)
	follow := func() (got []string) {
		joined, changed := MemberChanges(now, set, catalog, members)
		for _, m := range append(joined, changed...) {
			members[m.Task] = m
		}
		for _, m := range Superseded(now, set, members) {
			members[m.Task] = m
		}
		for name, task := range TasksOf(cfg, members) {
			got = append(got, name+"<"+task.RenamedFrom)
		}
		return slices.Sorted(slices.Values(got))
	}
	if got, want := strings.Join(follow(), " "), "p-Back<o-Back p-Web<o-Web p-gone<o-gone p-new<o-new p-own<"; got != want {
		t.Errorf("the tasks are %s, want %s", got, want)
	}
	gone := members["p-gone"]
	if !gone.Gone.Equal(then) {
		t.Errorf("the service is gone since %v, want %v", gone.Gone, then)
	}
	gone.Dropped = now
	members["p-gone"] = gone
	if got := follow(); slices.Contains(got, "p-gone<o-gone") {
		t.Errorf("a task that was dropped is back among %v", got)
	}
}

// A task's filter is in the name of its query, by which its memory goes.
func TestAReleasesTaskKeepsItsFilter(t *testing.T) {
	cfg := load(t, `task_set "p" { module = "./m", for_each "service" { tag = "lb" } }`)
	tasks := TasksOf(cfg, map[string]state.SetMember{
		"p-old": {Set: "p", Service: "old", Task: "p-old"},
		"p-new": {Set: "p", Service: "new", Task: "p-new", SkipsProxies: true},
	})
	for task, want := range map[string]string{"p-old": `"lb" in Service.Tags`, "p-new": `"lb" in Service.Tags and Service.Kind == ""`} {
		if got := tasks[task].Condition.Services.Filter; got != want {
			t.Errorf("%s has the filter %s, want %s", task, got, want)
		}
	}
}
