package e2e

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// teamToken returns the settings of an operator's token for the tasks with team=edge. It is used as "edge".
func (s *site) teamToken() string {
	s.write("edge.token", "edge-secret")
	return "api_token \"edge\" {\nfile = \"" + s.path("edge.token") + "\"\nrole = \"operate\"\nlabels = { team = \"edge\" }\n}\n"
}

// teamRoutes has what a team gets from each route that names no task. One that is missing fails the test.
var teamRoutes = map[string]struct {
	query  string
	status int
	has    string
}{
	"GET /v1/health": {"", 200, ""}, "GET /v1/openapi.yaml": {"", 200, ""}, "GET /ui/": {"", 200, ""},

	"GET /v1/status":         {"", 200, `"enabled":{"false":0,"true":1}`},
	"GET /v1/status/tasks":   {"?include=events", 200, `task \"(hidden)\" has yet to add it`},
	"GET /v1/status/cluster": {"", 200, `"tasks":1`},
	"GET /v1/tasks":          {"", 200, `"name":"web"`},
	"GET /v1/gate/live":      {"?instance=late", 503, `task \"(hidden)\" has yet to add it`},
	"GET /v1/gate/gone":      {"?instance=theirs", 503, `"result":"unknown"`},
	"GET /v1/instances":      {"?q=a", 200, `"tasks":["web"]`},
	"GET /v1/audit":          {"", 200, `"task":"web"`},
	"GET /metrics":           {"", 200, "lockstep_consul_up 1"},

	"POST /v1/pause": {"", 400, "reason"}, "DELETE /v1/pause": {"?label=team=core", 403, "team=edge"},
	"DELETE /v1/pause/{id}": {"", 400, "no pause has the ID"},
	"POST /v1/tasks":        {"", 403, "admin"}, "POST /v1/reload": {"", 403, "admin"},
}

type operation struct{ method, path string }

// operations returns those of the OpenAPI file that name a task, and the others.
func operations(t *testing.T) (ofTasks, others []operation) {
	document, err := openapi3.NewLoader().LoadFromFile("../api/openapi.yaml")
	must(t, err)
	for _, path := range document.Paths.InMatchingOrder() {
		for _, method := range slices.Sorted(maps.Keys(document.Paths.Value(path).Operations())) {
			if strings.Contains(path, "{name}") {
				ofTasks = append(ofTasks, operation{method, path})
			} else {
				others = append(others, operation{method, path})
			}
		}
	}
	return ofTasks, others
}

var requestID = regexp.MustCompile(`"request_id":"[^"]*"`)

// All that is not the team's has "zebra" in its name.
func TestATeamsTokenKeepsToItsTasksOnEveryRoute(t *testing.T) {
	s := newSite(t)
	settings := []string{
		s.tokens(), s.teamToken(), pool("web", `labels = { team = "edge" }`, `depends_on = ["zebra"]`),
		task("zebra", "./echo", `labels = { team = "core", kind = "zebra" }`, `condition "services" { names = ["web", "db"] }`),
		"task_set \"zebras\" {\nmodule = \"./echo\"\nfor_each \"service\" { regexp = \"^none$\" }\n}",
	}
	s.consul.Add("web", "a")
	s.consul.Add("db", "theirs")
	owner := s.join("one", s.address, settings...)
	owner.as("admin")
	run := owner.awaitRuns("web", 1)
	// The second member owns just one of the tasks, so each is asked for through a member and at its owner.
	other := s.join("two", s.address, settings...)
	other.as("admin")
	other.awaitShares(map[string]int{"one": 1, "two": 1})
	owner.ask(200, "PATCH", "/v1/tasks/web", `{"enabled": true}`)
	owner.ask(200, "POST", "/v1/pause", `{"reason": "zebra work", "labels": {"kind": "zebra"}}`)
	theirs := get[api.Overall](owner, "/v1/status").Pauses[0].ID
	s.consul.Add("web", "late")
	owner.awaitGate("zebra", failure.Paused)
	owner.await("web", func(s api.TaskStatus) bool { return strings.Contains(s.Detail, `task "zebra" has yet to add it`) })

	ofTasks, others := operations(t)
	for _, d := range []*daemon{owner, other} {
		d.as("edge")
		for _, o := range others {
			want, decided := teamRoutes[o.method+" "+o.path]
			must(t, holds(decided, "teamRoutes lacks %s %s", o.method, o.path))
			answer := d.ask(want.status, o.method, strings.Replace(o.path, "{id}", theirs, 1)+want.query, "")
			contains(t, answer, want.has)
			lacks(t, answer, "zebra", "lockstep_provider_call")
		}
		d.ask(200, "GET", "/v1/gate/live?instance=a", "")
		contains(t, d.ask(404, "GET", "/v1/gate/live?instance=a&task=web&task=zebra", ""), `there is no task \"zebra\"`)
		d.ask(403, "GET", "/v1/gate/gone?instance=a&label=team=core", "")
		equal(t, "stories", len(get[api.Stories](d, "/v1/instances?q=theirs").Instances), 0)
		equal(t, "acts", len(get[api.Reply](d, "/v1/audit?task=zebra").Acts), 0)
	}
	contains(t, owner.ask(200, "GET", "/metrics", "")+other.ask(200, "GET", "/metrics", ""), `lockstep_task_phase{phase="waiting",task="web"}`)

	for _, o := range ofTasks {
		owner.checkTaskRoute(o.method, strings.Replace(o.path, "{id}", run.ID, 1))
		other.checkTaskRoute(o.method, strings.Replace(o.path, "{id}", run.ID, 1))
	}

	// A team pauses and resumes only its own.
	other.ask(403, "POST", "/v1/pause", `{"reason": "mine", "labels": {"team": "core"}}`)
	contains(t, other.ask(200, "POST", "/v1/pause", `{"reason": "mine"}`), `"paused":["web"]`)
	other.as("admin")
	other.ask(200, "POST", "/v1/pause", `{"reason": "for all"}`)
	other.as("edge")
	contains(t, other.run(0, "resume"), "tasks with team=edge, by token edge", "All tasks were paused")
	wide := get[api.Overall](other, "/v1/status").Pauses[0].ID
	contains(t, other.run(11, "resume", wide), "that pause is for others too")
	equal(t, "what the team is told it covered", get[api.Reply](other, "/v1/audit?action=pause&by=admin").Acts[0].Tasks, []string{"web"})
	other.as("admin")
	other.run(0, "resume", wide)
	pauses := get[api.Overall](other, "/v1/status").Pauses
	must(t, holds(len(pauses) == 1 && pauses[0].Reason == "zebra work", "the pauses are %s", spell(pauses)))
	contains(t, other.run(0, "audit", "-task", "zebra", "-outcome", "denied", "-action", "cancel", "-by", "TOKEN EDGE"), "lacks the token's labels")
}

// checkTaskRoute holds that another team's task is answered for as one that does not exist, and that the team's own gives no other away.
func (d *daemon) checkTaskRoute(method, path string) {
	d.t.Helper()
	ask := func(task string) (int, string) {
		status, answer := d.call(method, strings.Replace(path, "{name}", task, 1), "")
		return status, strings.ReplaceAll(requestID.ReplaceAllString(answer, ""), task, "NAME")
	}
	status, theirs := ask("zebra")
	_, nobodys := ask("unheard")
	must(d.t, holds(status == 403 || status == 404, "%s %s: %d %s", method, path, status, theirs))
	equal(d.t, method+" "+path, theirs, nobodys)

	status, own := ask("web")
	must(d.t, holds(status != 404 && (method != "GET" || status == 200), "%s %s: %d %s", method, path, status, own))
	lacks(d.t, own, "zebra")
}
