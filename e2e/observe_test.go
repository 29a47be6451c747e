package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestNotificationsAndMetricsFollowEachChangeOfCondition(t *testing.T) {
	s := newSite(t)
	var hooks, slack testenv.Buffer
	var refused atomic.Bool
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch {
		case r.URL.Path == "/slack":
			fmt.Fprintln(&slack, string(body))
		case r.URL.Path != "/hook":
			w.WriteHeader(http.StatusForbidden)
		case !refused.Swap(true):
			w.WriteHeader(http.StatusBadGateway)
		default:
			fmt.Fprintln(&hooks, string(body))
		}
	}))
	t.Cleanup(receiver.Close)
	s.configure(pool("web", `guard { max_destroy = 0 }`, `drift { interval = "1s", action = "report" }`), fmt.Sprintf(`
notify "webhook" { url = "%[1]s/hook" }
notify "webhook" { url = "%[1]s/very-secret-path" }
notify "slack" { url = "%[1]s/slack", events = ["failed"] }`, receiver.URL))
	d := s.inStep("a")

	s.failing("create", -1, "Throttling <!channel>")
	s.consul.Add("web", "b")
	d.await("web", func(s api.TaskStatus) bool { return len(s.Events) >= 4 })
	s.device.Inject(nil)
	d.awaitRuns("web", 5)
	s.device.Remove("a")
	d.await("web", func(s api.TaskStatus) bool { return s.Drift != nil })
	s.consul.Remove("b")
	d.awaitHold("web", failure.GuardTripped)

	eventually(t, func() error {
		var got []string
		for line := range strings.Lines(hooks.String()) {
			var e notify.Event
			must(t, json.Unmarshal([]byte(line), &e))
			contains(t, e.Link, d.url+"/ui/#/tasks/web/runs/"+e.RunID)
			got = append(got, strings.TrimSpace(e.Kind+" "+string(e.Code)))
		}
		return differ(got, []string{"failed rate_limited", "recovered", "drifted", "held guard_tripped"})
	})
	equal(t, "Slack messages", strings.Count(slack.String(), "\n"), 1)
	contains(t, slack.String(), "rate_limited", `lt;!channel`)
	contains(t, d.Output(), "could not be delivered")
	lacks(t, d.Output(), "very-secret-path")

	metrics := d.ask(200, "GET", "/metrics", "")
	contains(t, metrics, `lockstep_runs_total{code="",result="succeeded",task="web"} 3`, `lockstep_runs_total{code="rate_limited",result="failed",task="web"}`,
		`lockstep_holds_total{code="guard_tripped",task="web"} 1`, `lockstep_task_held{task="web"} 1`, `lockstep_drift_detected_total{task="web"} 1`,
		`lockstep_change_to_applied_seconds_count{task="web"} 1`, "lockstep_watches 1", "lockstep_queue_depth 0")
	promtool := testenv.Program(t, "promtool")
	check := s.command(promtool, "check", "metrics")
	check.Stdin = strings.NewReader(metrics)
	s.expect(0, check)
	alerts := filepath.Join(testenv.Root(), "packaging/prometheus")
	s.expect(0, s.command(promtool, "check", "rules", filepath.Join(alerts, "alerts.yml")))
	s.expect(0, s.command(promtool, "test", "rules", filepath.Join(alerts, "alerts_test.yml")))
	rules, err := os.ReadFile(filepath.Join(alerts, "alerts.yml"))
	must(t, err)
	s.run(0, "pause", "-reason", "so that the task has a gate")
	d.await("web", func(s api.TaskStatus) bool { return s.Gate != nil })
	contains(t, d.ask(200, "GET", "/metrics", ""), regexp.MustCompile(`lockstep_\w+`).FindAllString(string(rules), -1)...)

	s.run(0, "task", "delete", "-auto-approve", "web")
	eventually(t, func() error {
		return holds(!strings.Contains(d.ask(200, "GET", "/metrics", ""), `task="web"`), "its series remain")
	})
}
