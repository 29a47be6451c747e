package config

import (
	"fmt"
	"strings"
	"testing"
)

func withBackend(backend string) string {
	return "driver \"terraform\" {\nbackend " + backend + "\n}\n"
}

func TestWhatABackendWouldRefuseIsRefused(t *testing.T) {
	for _, c := range []struct{ backend, task, want string }{
		{`"consul" { path = "/states" }`, "t", `a.hcl:2: the consul backend's path must not start with "/"`},
		{`"consul" { path = "a//b" }`, "t", "path must not"},
		{`"consul" { path = "a/../b" }`, "t", "path must not"},
		{`"consul" { path = "states/" }`, "default", `must not end with "/"`},
		{`"consul" { path = "states/" }`, "t", ""},
		{`"consul" { path = "" }`, "t", ""},
		{`"s3" { key = "/a" }`, "t", "key must not"},
		{`"s3" { key = "a", workspace_key_prefix = "env/" }`, "t", "workspace_key_prefix must not"},
		{`"s3" { key = "a/b", workspace_key_prefix = "" }`, "My_Task", ""},
		{`"cos" { prefix = "./a" }`, "t", "prefix must not"},
		{`"oss" { key = "a/" }`, "t", "key must not"},
		{`"gcs" { prefix = "/a/" }`, "t", ""},
		{`"kubernetes" { secret_suffix = "My_States" }`, "t", "secret_suffix holds up to 63"},
		{`"kubernetes" { secret_suffix = "a.b" }`, "web-1", ""},
		{`"kubernetes" { secret_suffix = "s" }`, "my_task", "a task's name holds up to 63"},
		{`"kubernetes" { secret_suffix = "s" }`, strings.Repeat("x", 64), "a task's name holds up to 63"},
	} {
		_, err := load(t, "a.hcl", withBackend(c.backend)+fmt.Sprintf("task {\nname = %q\nmodule = \"m\"\ncondition \"nodes\" {}\n}\n", c.task))
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v: got %v", c, err)
		}
	}
}

// The values are a stored format.
func TestABackendsServerHasWhatLocatesItAndNoSecret(t *testing.T) {
	for _, name := range []string{"AWS_ENDPOINT_URL_S3", "AWS_S3_ENDPOINT", "AWS_ENDPOINT_URL", "ARM_ENVIRONMENT", "KUBE_NAMESPACE"} {
		t.Setenv(name, "")
	}
	t.Setenv("PGPORT", "5432")
	t.Setenv("PG_CONN_STR", "postgres://u:secret@other/db")
	for backend, want := range map[string]string{
		`"pg" { conn_str = "postgres://u:secret@DB/edge?sslmode=disable&password=secret" }`:    `conn_str="db:5432/edge"`,
		`"pg" { conn_str = "host=db dbname=edge password='a secret'", table_name = "states" }`: `conn_str="db:5432/edge"`,
		`"pg" { conn_str = "postgres://edge@db:6432", table_name = "t" }`:                      `conn_str="db:6432/edge" table_name="t"`,
		`"pg" {}`: `conn_str="other:5432/db"`,
		`"s3" { endpoints { s3 = "https://u:secret@store:9000/" }, secret_key = "secret" }`: `endpoints.s3="store:9000"`,
		`"s3" { endpoint = "store:9000" }`:                                                  `endpoints.s3="store:9000"`,
		`"s3" { endpoints = { sts = "https://sts" }, region = "r" }`:                        "",
		`"kubernetes" { config_paths = ["a"], config_context = "lab" }`:                     `config_context="lab" config_paths="[\"a\"]"`,
		`"azurerm" { environment = "public", access_key = "secret" }`:                       "",
		`"oci" { region = "r" }`:                                                            `region="r"`,
		`"consul" { address = "this-host:8500" }`:                                           "",
	} {
		same(t, backend, mustLoad(t, "a.hcl", withBackend(backend)).Driver.Backend.Server, want)
	}
}

func TestASetsNamesFitKubernetesAndChangeOnlyWhereTheyDidNot(t *testing.T) {
	seen := map[string]bool{}
	for _, name := range []string{"pool", "Pool", "my_pool", "_1", strings.Repeat("p", 100)} {
		set := mustLoad(t, "a.hcl", withBackend(`"kubernetes" { secret_suffix = "s" }`)+
			fmt.Sprintf("task_set %q {\nmodule = \"m\"\nfor_each \"service\" { tag = \"lb\" }\n}", name)).TaskSets[0]
		for _, service := range []string{"web", "Web", "web-", "api.v2", "api_v2", "api-v2", "日本", "中国", strings.Repeat("x", 58), strings.Repeat("x", 59)} {
			task, usual := set.TaskName(service), TaskSet{Name: name}.TaskName(service)
			if seen[task] || !isTaskName(task) || !kubernetesName.allows(task) || kubernetesName.allows(usual) && task != usual {
				t.Errorf("%s in %s is called %s", service, name, task)
			}
			same(t, "both names are the set's", []bool{set.HasNamed(task, service), set.HasNamed(usual, service)}, []bool{true, true})
			seen[task] = true
		}
	}
	same(t, "a stored name", TaskSet{Name: "pool", workspaces: kubernetesName}.TaskName("api.v2"), "pool-api-v2--7154aa8c8dc5")
}
