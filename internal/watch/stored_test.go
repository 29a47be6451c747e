package watch

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// The values here came from the first release. A task's memory holds them, so
// a change would run every task after an upgrade, and forget what it applied.
func TestDigestsAndSummariesAreAsReleased(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t)
	c.Register(testenv.Instance{Service: "web", ID: "b", Node: "n2", Port: 80, Tags: []string{"z", "a"}, Meta: map[string]string{"k": "<é>"}})
	c.Register(testenv.Instance{Service: "web", ID: "a", Node: "n1", Address: "10.1.1.1", Port: 81, Status: "passing"})
	c.Register(testenv.Instance{Service: "web", ID: "c", Node: "n1", Status: "critical"})
	c.Add("web-2", "d")
	c.Put("app/a", "one \"two\"")
	c.Put("app/b/c", "\xff")
	proxy := testenv.StartProxy(t, c.Address)
	proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		parameters := r.URL.Query()
		parameters.Del("ns") // only Consul Enterprise takes it
		r.URL.RawQuery = parameters.Encode()
		return false
	})
	w := newWatcher(t, proxy.Address)

	scope := config.ServiceScope{Datacenter: "dc1", Namespace: "team", Filter: `Checks is not empty and Checks.Status != "warning"`}
	tests := map[string]struct {
		task config.Task
		want []string // the digest, the trigger, then each source
	}{
		"named services": {
			task: config.Task{Condition: named("web", "absent")},
			want: []string{
				"3b20f8087559fc22006a6c3dde24020e", "3b20f8087559fc22006a6c3dde24020e",
				`service "absent": 0 []`,
				`service "web": 2 [n1 n2]`,
			},
		},
		"a scoped service": {
			task: config.Task{Condition: config.Condition{Services: &config.Services{Names: []string{"web"}, ServiceScope: scope}}},
			want: []string{
				"2ee3ccd823a9cdfd6bec41a7dad7c1a1", "2ee3ccd823a9cdfd6bec41a7dad7c1a1",
				`service "web" datacenter="dc1" namespace="team" filter="Checks is not empty and Checks.Status != \"warning\"": 2 [n1]`,
			},
		},
		"services by regexp": {
			task: config.Task{Condition: config.Condition{Services: &config.Services{Regexp: new(`^web\b`), ServiceScope: scope}}},
			want: []string{
				"2ee3ccd823a9cdfd6bec41a7dad7c1a1", "2ee3ccd823a9cdfd6bec41a7dad7c1a1",
				`catalog datacenter="dc1" namespace="team" matching "^web\\b": 2 [web web-2]`,
				`service "web" datacenter="dc1" namespace="team" filter="Checks is not empty and Checks.Status != \"warning\"": 2 [n1]`,
				`service "web-2" datacenter="dc1" namespace="team" filter="Checks is not empty and Checks.Status != \"warning\"": 0 []`,
			},
		},
		"the catalog, with a key as input": {
			task: config.Task{
				Condition:   config.Condition{CatalogServices: &config.CatalogServices{Regexp: "^web"}},
				ModuleInput: config.ModuleInput{ConsulKV: &config.ConsulKV{Path: "/app/a"}},
			},
			want: []string{
				"6d6f6c8cdae385a143b8b0167de87fc8", "301c0d9b5f56e097da31ee0a3d20b0a3",
				`catalog matching "^web": 2 [web web-2]`,
				`key "app/a": 1 [app/a]`,
			},
		},
		"the catalog by node": {
			task: config.Task{Condition: config.Condition{CatalogServices: &config.CatalogServices{Regexp: ".*", NodeMeta: map[string]string{"b": "x y", "a": "1"}}}},
			want: []string{
				"e3b0c44298fc1c149afbf4c8996fb924", "e3b0c44298fc1c149afbf4c8996fb924",
				`catalog node_meta="a=1&b=x+y" matching ".*": 0 []`,
			},
		},
		"a prefix, with services as input": {
			task: config.Task{
				Condition:   config.Condition{ConsulKV: &config.ConsulKV{Path: "app/", Recurse: true, Datacenter: "dc1", Namespace: "team"}},
				ModuleInput: config.ModuleInput{Services: &config.Services{Names: []string{"web-2"}}},
			},
			want: []string{
				"8fae86378e77a8b3a5b29c5e56905b68", "27955fcf051d39c2e504f91f9368e4f1",
				`prefix "app/" datacenter="dc1" namespace="team": 2 [app/a app/b/c]`,
				`service "web-2": 1 [node]`,
			},
		},
		"every key": {
			task: config.Task{Condition: config.Condition{ConsulKV: &config.ConsulKV{Path: "/", Recurse: true}}},
			want: []string{
				"27955fcf051d39c2e504f91f9368e4f1", "27955fcf051d39c2e504f91f9368e4f1",
				`prefix: 2 [app/a app/b/c]`,
			},
		},
		"a missing key": {
			task: config.Task{Condition: config.Condition{ConsulKV: &config.ConsulKV{Path: "absent"}}},
			want: []string{
				"e3b0c44298fc1c149afbf4c8996fb924", "e3b0c44298fc1c149afbf4c8996fb924",
				`key "absent": 0 []`,
			},
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			reading, err := w.Once(t.Context(), test.task, nil)
			testenv.Must(t, err)
			got := []string{reading.Digest, reading.Trigger}
			sources := reading.Summary().Sources
			for _, key := range slices.Sorted(maps.Keys(sources)) {
				entries, _ := reading.Summary().Entries(key)
				got = append(got, fmt.Sprintf("%s: %d %v", key, sources[key].Count, snapshot.Subjects(entries)))
			}
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Errorf("(-released +now):\n%s", diff)
			}
		})
	}
}
