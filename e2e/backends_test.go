//go:build full

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

func TestTwoDatabasesHaveALedgerEachAndAnEarlierReleasesIsFound(t *testing.T) {
	s := newSite(t)
	postgres := testenv.StartPostgres(t, "staging", "production")
	onNewRunner := func(service, connection string, settings ...string) {
		must(t, os.RemoveAll(s.path("sync-tasks")))
		settings = append(settings, noRetries, `providers = ["device"]`, fmt.Sprintf(`condition "services" { names = [%q] }`, service))
		s.configure(task("pool", "./pool", settings...), fmt.Sprintf(`driver "terraform" { backend "pg" { conn_str = %q, schema_name = "edge" } }`, connection))
	}
	s.consul.Add("staging", "s1")
	s.consul.Add("production", "p1")
	onNewRunner("staging", postgres.URL("staging"))
	s.once(0)

	// Earlier releases kept a ledger under this name, and did not sign it.
	client, err := consul.New(config.Consul{Address: s.consul.Address})
	must(t, err)
	defer client.Close()
	released := store.NewLedgerStore(kv.InConsul(lease.Scope{Client: client}, "consul-terraform-sync/lockstep/states/pool.c3f30a81d85a/"), s.path("unused"))
	ledger, err := released.Load(t.Context())
	must(t, err)
	ledger.Server = ""
	_, err = released.Save(t.Context(), ledger)
	must(t, err)
	onNewRunner("staging", postgres.URL("production"))
	equal(t, "where that ledger's state is not", s.once(11).Error.Code, failure.StateConflict)
	onNewRunner("staging", postgres.URL("staging"))
	equal(t, "changes", s.once(0).Counts, state.Counts{})

	onNewRunner("production", postgres.URL("production"))
	s.once(0)
	equal(t, "members", s.members(), []string{"p1", "s1"})

	onNewRunner("staging", strings.Replace(postgres.URL("staging"), "127.0.0.1", "localhost", 1))
	s.consul.Add("staging", "s2")
	s.once(0)
	now, err := released.Load(t.Context())
	must(t, err)
	must(t, holds(now.LastSeen.Lineage == ledger.LastSeen.Lineage && now.LastSeen.Serial > ledger.LastSeen.Serial, "by another address, the ledger has %v", now.LastSeen))

	_, err = postgres.Open("staging").ExecContext(t.Context(), "SELECT pg_advisory_lock(id) FROM edge.states")
	must(t, err)
	onNewRunner("staging", postgres.URL("staging"), `lock { timeout = "1s" }`)
	held := s.once(11).Error
	equal(t, "message", held.Message, "another session in PostgreSQL has locked the state")
	_, query, _ := strings.Cut(held.Advice, "query: ")
	var holder int
	must(t, postgres.Open("staging").QueryRowContext(t.Context(), "SELECT pid FROM ("+query+") AS holders").Scan(&holder))

	onNewRunner("staging", postgres.URL("absent"))
	equal(t, "code", s.once(11).Error.Code, failure.BackendUnreachable)
}

// behindProxy returns an S3 server that faults can be injected into.
func (s *site) behindProxy() (*testenv.Proxy, string) {
	s.env = []string{"AWS_EC2_METADATA_DISABLED=true"}
	proxy := testenv.StartProxy(s.t, strings.TrimPrefix(testenv.StartS3(s.t), "http://"))
	return proxy, s3Backend("http://" + proxy.Address)
}

// killAfter runs -once, and kills it when the store has carried out a request, before the answer.
func (s *site) killAfter(proxy *testenv.Proxy, matches func(*http.Request) bool) {
	s.skipProbe()
	s.killCommandAfter(proxy, matches, "start", "-config-dir=conf", "-once")
}

func (s *site) killCommandAfter(proxy *testenv.Proxy, matches func(*http.Request) bool, args ...string) {
	reached, killed := make(chan struct{}), make(chan struct{})
	reach := sync.OnceFunc(func() { close(reached) })
	defer close(killed)
	proxy.Modify(func(resp *http.Response) {
		if matches(resp.Request) {
			reach()
			<-killed
		}
	})
	defer proxy.Modify(nil)
	p := s.spawn(s.lockstep(args...))
	eventually(s.t, func() error {
		select {
		case <-reached:
			return nil
		default:
			return fmt.Errorf("the request was not made: %s", p.Output())
		}
	})
	s.killTree(p)
}

func isPut(r *http.Request, suffix string) bool {
	return r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, "/web/tfstate"+suffix)
}

func refuseWith(status int, code string, matches func(*http.Request) bool) func(http.ResponseWriter, *http.Request) bool {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if !matches(r) {
			return false
		}
		w.WriteHeader(status)
		fmt.Fprintf(w, "<Error><Code>%s</Code><Message>no</Message></Error>", code)
		return true
	}
}

func TestS3AfterKillsWithNoListingAndWithExpiredCredentials(t *testing.T) {
	s := newSite(t)
	proxy, backend := s.behindProxy()
	s.configure(pool("web", noRetries), backend)
	s.consul.Add("web", "a", "b")
	s.killAfter(proxy, func(r *http.Request) bool { return isPut(r, ".tflock") }) // as the workspace is created
	contains(t, s.run(0, "start", "-config-dir=conf", "-once"), "releasing the s3 lock")

	s.consul.Remove("b")
	s.killAfter(proxy, func(r *http.Request) bool { return isPut(r, ".tflock") && len(s.members()) == 1 }) // as what remains is read again
	contains(t, s.run(0, "start", "-config-dir=conf", "-once"), "releasing the s3 lock")

	proxy.Intercept(refuseWith(http.StatusForbidden, "AccessDenied", func(r *http.Request) bool { return r.URL.Query().Has("list-type") }))
	s.consul.Add("web", "c")
	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect"), "1 to add")
	contains(t, s.run(11, "state", "list", "-config-dir=conf"), "lists no states")

	proxy.Intercept(refuseWith(http.StatusBadRequest, "ExpiredToken", func(*http.Request) bool { return true }))
	equal(t, "code", s.once(11).Error.Code, failure.BackendUnreachable)
}

func TestADigestThatAKillLeftBehindIsNamedAndTheAdviceMendsIt(t *testing.T) {
	s := newSite(t)
	proxy, backend := s.behindProxy()
	table := testenv.StartDynamoDB(t)
	backend = strings.NewReplacer("use_lockfile = true", `dynamodb_table = "locks"`, "endpoints {", fmt.Sprintf("endpoints { dynamodb = %q,", table)).Replace(backend)
	s.configure(pool("web", noRetries), backend)
	s.consul.Add("web", "a")
	s.killAfter(proxy, func(r *http.Request) bool { return isPut(r, "") && len(s.members()) == 1 })
	held := s.once(11).Error
	equal(t, "code", held.Code, failure.StateConflict)

	_, item, _ := strings.Cut(held.Advice, "--item ")
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, table, strings.NewReader(`{"Item": `+strings.Trim(item, "'")+"}"))
	must(t, err)
	resp, err := http.DefaultClient.Do(request)
	must(t, err)
	must(t, resp.Body.Close())
	s.once(0)
	equal(t, "creates", len(s.device.Calls("create")), 1)
}

func TestCloudStorageGetsNoCheckpointForEachResource(t *testing.T) {
	s := newSite(t)
	endpoint := testenv.StartGCS(t)
	s.env = []string{"GCE_METADATA_HOST=" + strings.Split(endpoint, "/")[2]}
	s.configure(pool("web"), fmt.Sprintf(`driver "terraform" { backend "gcs" { bucket = "states", access_token = "any-token", storage_custom_endpoint = %q } }`, endpoint))
	d := s.inStep("a")
	d.awaitRuns("web", 1)
	contains(t, d.runs("web"), `"checkpoint":"interval"`)
}

func TestStatesThatAreMadeSideBySideInAnEmptyDatabaseDoNotFailEachOther(t *testing.T) {
	s := newSite(t)
	postgres := testenv.StartPostgres(t, "first", "second")
	blocks := []string{`max_parallel_tasks = 6`}
	for i := range 6 {
		name := fmt.Sprint("web", i)
		s.consul.Add(name, name)
		blocks = append(blocks, pool(name, noRetries))
	}
	s.configure(append(blocks, pgBackend(postgres.URL("first")))...)
	s.reports(s.startOnce(), 0)
	s.changeBackend(append(blocks, pgBackend(postgres.URL("second")))...)
	equal(t, "states moved", strings.Count(s.run(0, migrate...), " moved\n"), 6)
}
