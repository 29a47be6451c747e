package api

import (
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestOtherTasksAreHiddenHoweverTheTextIsCut(t *testing.T) {
	const text = "it is renamed from \"fw\"\ntask \"fw\" waits for task \"fw-2\" of the service fw\n{\"reason\":\"task \\\"fw\\\" has it\"}\nRun `lockstep task approve -override fw"
	const want = "it is renamed from \"(hidden)\"\ntask \"(hidden)\" waits for task \"fw-2\" of the service fw\n{\"reason\":\"task \\\"(hidden)\\\" has it\"}\nRun `lockstep task approve -override (hidden)"
	for cut := range len(text) {
		answer := httptest.NewRecorder()
		hider := &nameHider{ResponseWriter: answer, hides: func(name string) bool { return name == "fw" }}
		fmt.Fprint(hider, text[:cut])
		fmt.Fprint(hider, text[cut:])
		testenv.Must(t, hider.flush())
		testenv.Equal(t, fmt.Sprint("cut at ", cut), answer.Body.String(), want)
	}
}

func TestARefusedDefinitionShowsATeamNoOtherTask(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, content := range map[string]string{
		"admin.token": "admin-secret", "edge.token": "edge-secret",
		"lockstep.hcl": `
api_token_file = "admin.token"
api_token "edge" { file = "edge.token", role = "read", labels = { team = "edge" } }
task { name = "web", module = "m", labels = { team = "edge" }, condition "nodes" {} }
task { name = "zebra", module = "m", depends_on = ["web"], renamed_from = "old", condition "nodes" {} }`,
	} {
		testenv.Must(t, os.WriteFile(name, []byte(content), 0o600))
	}
	s := newServer(t, "127.0.0.1", config.Source{Path: "lockstep.hcl"})
	ask := func(token, method, path, body string) string {
		request, answer := httptest.NewRequestWithContext(t.Context(), method, "http://localhost"+path, strings.NewReader(body)), httptest.NewRecorder()
		request.Header.Set("Authorization", "Bearer "+token+"-secret")
		s.routes().ServeHTTP(answer, request)
		return answer.Body.String()
	}
	const settings = `"module": "m", "labels": {"team": "edge"}, "condition": {"nodes": {}}`
	refused := []string{`"renamed_from": "zebra"`, `"renamed_from": "old"`, `"depends_on": ["zebra"]`, `"depends_on": ["zebr"]`}
	for _, setting := range refused {
		answer := ask("admin", "PUT", "/v1/tasks/web", `{"task": {"name": "web", `+settings+", "+setting+"}}")
		testenv.Equal(t, "the admin is told of the other task in "+answer, strings.Contains(answer, "zebra"), true)
	}
	ask("admin", "POST", "/v1/tasks", `{"task": {"name": "zebra", `+settings+"}}")

	testenv.Equal(t, "refusals that the admin sees", strings.Count(ask("admin", "GET", "/v1/audit", ""), `"outcome":"refused"`), len(refused)+1)
	seen := ask("edge", "GET", "/v1/audit", "")
	testenv.Equal(t, "refusals that the team sees", strings.Count(seen, `"outcome":"refused"`), len(refused))
	testenv.Equal(t, "the other task is in "+seen, strings.Contains(seen, "zebra"), false)

	c := &call{team: team{"team": "edge"}}
	testenv.Equal(t, "renamed from another team's task", s.withoutHiddenTasks(c, config.Task{RenamedFrom: "zebra"}).RenamedFrom, "")
	testenv.Equal(t, "renamed from a name that no task has", s.withoutHiddenTasks(c, config.Task{RenamedFrom: "old"}).RenamedFrom, "old")
}

func TestANewRouteIsClosedToTeams(t *testing.T) {
	c := &call{Request: httptest.NewRequestWithContext(t.Context(), "GET", "/v1/new", nil), team: team{"team": "edge"}}
	if err := newServer(t, "127.0.0.1").admitTeam(c, route{pattern: "/v1/new", access: status}); !IsRefusal(err) {
		t.Errorf("got %v", err)
	}
}

func TestTheAuditIsSearchedInPages(t *testing.T) {
	s, edge := newServer(t, "127.0.0.1"), map[string]string{"team": "edge"}
	for i, act := range []state.Act{
		{By: "Kim", Action: "pause", Tasks: []string{"db", "web"}, Outcome: state.Accepted},
		{By: "lee", Action: "run", Task: "web", Labels: edge, Outcome: state.Refused},
		{By: "kim", Action: "run", Task: "db", Outcome: state.Accepted},
		{By: "anybody", Action: "GET /v1/status", Outcome: state.Forbidden},
		{By: "kim", Action: "delete", Task: "web", Labels: edge, Outcome: state.Accepted},
	} {
		act.Comment = fmt.Sprint(i)
		s.Audit.Record(t.Context(), act)
	}
	pagesOf := func(query string, caller team) (pages []string) {
		for before := ""; ; {
			c := &call{Request: httptest.NewRequestWithContext(t.Context(), "GET", "/v1/audit?limit=2&"+query+"&before="+before, nil), team: caller}
			q, err := auditQueryOf(c)
			testenv.Must(t, err)
			acts, next, err := s.Audit.Search(t.Context(), q, func(act state.Act) (state.Act, bool) { return s.visibleAct(c, act) })
			testenv.Must(t, err)
			page := ""
			for _, act := range acts {
				page += act.Comment
			}
			pages, before = append(pages, page), next
			if next == "" {
				return pages
			}
		}
	}
	for query, want := range map[string]string{
		"": "43 21 0", "task=web": "41 0", "action=run": "21", "by=KIM": "42 0", "outcome=denied": "3",
		"outcome=accepted&outcome=refused": "42 10", "task=db&by=kim&action=pause": "0", "by=nobody": "",
	} {
		testenv.Equal(t, query, strings.Join(pagesOf(query, nil), " "), want)
	}
	testenv.Equal(t, "what a team sees of a deleted task", pagesOf("", edge), []string{"41"})
}
