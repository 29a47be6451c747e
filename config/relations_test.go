package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestRelationsAndSetsAreChecked(t *testing.T) {
	task := func(name, settings string) string {
		return fmt.Sprintf("task {\nname = %q\nmodule = \"m\"\ncondition \"nodes\" {}\n%s\n}\n", name, settings)
	}
	set := func(name, settings string) string {
		return fmt.Sprintf("task_set %q {\nmodule = \"m\"\nfor_each \"service\" { tag = \"lb\" }\n%s\n}\n", name, settings)
	}
	for text, want := range map[string]string{
		task("a", `depends_on = "b"`) + task("b", `depends_on = "a"`):        "a.hcl:11: depends_on leads a -> b -> a, and that is a cycle",
		task("a", `depends_on = "wall"`) + task("walls", ""):                 `a -> wall, and there is no task "wall"`,
		task("a", `depends_on = "pool"`) + set("pool", ""):                   "no task can depend on a task_set",
		set("pool", `depends_on = "b"`):                                      "pool -> b",
		task("a", `renamed_from = "b"`) + task("b", ""):                      "there still is a task of that name",
		task("a", `renamed_from = "x"`) + task("b", `renamed_from = "x"`):    `both renamed from "x"`,
		task("a", `renamed_from = "../x"`):                                   "no task can have been called",
		set("pool", "") + set("pool-a", ""):                                  "could give two tasks one name",
		set("pool", `renamed_from = "lb"`) + set("lb", ""):                   "there still is a task of that name",
		set("pool", `renamed_from = "lb"`) + set("lb-a", ""):                 "could give two tasks one name",
		set("pool-a", `renamed_from = "pool"`):                               "in two steps",
		set("pool", `working_dir = "x"`):                                     "can't be set in a task_set",
		`task_set "pool" { module = "m" }`:                                   `needs one block such as for_each`,
		task("a", `module_input "services" { regexp = ".*", peer = "far" }`): "by names",
	} {
		if _, err := load(t, "a.hcl", text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestASetsNamesAreStableValidAndDistinct(t *testing.T) {
	set, seen := TaskSet{Name: "pool"}, map[string]string{}
	dotted := set.TaskName("api.v2")
	for _, service := range []string{"web", "Web", "api.v2", "api_v2", "api v2", "日本", "中国", strings.TrimPrefix(dotted, "pool-"), strings.Repeat("x", 300), strings.Repeat("x", 301)} {
		name := set.TaskName(service)
		if other, taken := seen[name]; taken || !isTaskName(name) {
			t.Errorf("%q gets the name %q, which is invalid or that of %q", service, name, other)
		}
		seen[name] = service
	}
	if seen["pool-web"] != "web" || dotted != "pool-api_v2--ba81b8464b72" {
		t.Errorf("the names have changed: %v", seen)
	}
}
