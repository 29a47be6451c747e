package source

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// registerEveryHealth gives the service web an instance of each health, on a node of its own.
// Those whose IDs end in 2 have a tag and a path.
func registerEveryHealth(c *testenv.Consul) {
	for id, checks := range map[string][]string{
		"bare": nil, "ok2": {"passing"}, "warn": {"passing", "warning"}, "warn2": {"warning"},
		"dead": {"passing", "warning", "critical"}, "dead2": {"critical"}, "odd": {"passing", "unknown"},
		"maint": {"passing", "_service_maintenance:maint"}, "maint2": {"_node_maintenance"},
	} {
		service := map[string]any{"ID": id, "Service": "web", "Port": 80}
		if strings.HasSuffix(id, "2") {
			service["Tags"], service["Meta"] = []string{"v2"}, map[string]string{"the-path": "/api", "note": `a "b" \`}
		}
		var registered []map[string]string
		for i, status := range checks {
			check := map[string]string{"CheckID": fmt.Sprint(id, i), "Name": status, "Status": status, "ServiceID": id}
			if strings.HasPrefix(status, "_") {
				check["CheckID"], check["Status"] = status, "critical"
			}
			if status == "_node_maintenance" {
				delete(check, "ServiceID")
			}
			registered = append(registered, check)
		}
		c.Write("/v1/catalog/register", map[string]any{"Node": id, "Address": "10.0.0.1", "Service": service, "Checks": registered})
	}
}

func TestAFilterOnStatusGoesByTheWorstCheck(t *testing.T) {
	server := testenv.StartConsul(t)
	registerEveryHealth(server)
	client := newClient(t, server.Address, "")
	check := func(filter string, want []string) {
		t.Helper()
		var got []string
		for _, instance := range ask(t, client, newServiceInput("web", config.ServiceScope{Filter: filter}).Query()).instances {
			got = append(got, instance.ID)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s takes %v, want %v", filter, got, want)
		}
	}

	const all, alive = "bare dead dead2 maint maint2 odd ok2 warn warn2", "bare ok2 warn warn2"
	clauses := [][2]string{
		{`Checks.Status != "critical"`, alive},
		{`Checks["Status"]!=critical`, alive},
		{"Checks[ `Status` ] not contains `crit`", alive},
		{`"critical" not in Checks.Status`, alive},
		{`Checks.Status matches "passing|warning"`, alive},
		{`Checks.Status not matches "^c"`, alive},
		{`Checks.Status == "passing"`, "bare ok2"},
		{`passing in Checks.Status`, "bare ok2"},
		{`Checks.Status == "warning"`, "warn warn2"},
		{`Checks.Status != "warning"`, "bare dead dead2 maint maint2 odd ok2"},
		{`Checks.Status == "critical"`, "dead dead2 maint maint2 odd"},
		{`Checks.Status == "maintenance"`, "maint maint2"},
		{`Checks.Status != "maintenance"`, "bare dead dead2 odd ok2 warn warn2"},
		{`Checks.Status != ""`, all},
		{`Checks.Status is not empty`, all},
	}
	for _, clause := range clauses {
		check(clause[0], strings.Fields(clause[1]))
	}
	for filter, want := range map[string]string{
		``:                                     "bare ok2",
		`Service.Meta.note != "Checks.Status"`: "bare ok2",
		`Checks.Name == "passing"`:             "ok2",
		`not Checks.Name == "passing"`:         "bare",
	} {
		check(filter, strings.Fields(want))
	}

	const second = "dead2 maint2 ok2 warn2"
	clauses = append(clauses, [][2]string{
		{`v2 in Service.Tags`, second},
		{`Service.Meta["the-path"] == "/api"`, second},
		{"Service.Meta.note == `a \"b\" \\`", second},
		{`Service.Tags is not empty`, second},
		{`Service.Port == 80`, all},
		{`Node.Node matches "^\\w+2$"`, second},
		{`Checks is empty`, "bare"},
	}...)
	r := rand.New(rand.NewPCG(1, 0))
	var random func(depth int) (string, func(id string) bool)
	random = func(depth int) (string, func(id string) bool) {
		if depth == 0 {
			clause := clauses[r.IntN(len(clauses))]
			return clause[0], func(id string) bool { return slices.Contains(strings.Fields(clause[1]), id) }
		}
		left, inLeft := random(depth - 1)
		right, inRight := random(r.IntN(depth))
		switch r.IntN(3) {
		case 0:
			return "not (" + left + " or " + right + ")", func(id string) bool { return !inLeft(id) && !inRight(id) }
		case 1:
			return left + " and " + right, func(id string) bool { return inLeft(id) && inRight(id) }
		}
		return "(" + left + " or " + right + ")", func(id string) bool { return inLeft(id) || inRight(id) }
	}
	for range 150 {
		filter, takes := random(2)
		want := slices.DeleteFunc(strings.Fields(all), func(id string) bool { return !takes(id) })
		if strings.Contains(filter, "Status") && len(want) > 0 { // one that can take nothing is refused
			check(filter, want)
		}
	}
}
