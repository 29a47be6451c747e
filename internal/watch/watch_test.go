package watch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func newWatcher(t *testing.T, address string) *Watcher {
	client, err := consul.New(config.Consul{Address: address, Transport: config.Transport{MaxIdleConnsPerHost: 100}})
	testenv.Must(t, err)
	return New(client, "", hclog.NewNullLogger())
}

func subscribe(t *testing.T, w *Watcher, condition config.Condition) *Subscription {
	condition.UseAsModuleInput = true
	s := w.Subscribe(config.Task{Condition: condition}, func() {})
	t.Cleanup(s.Close)
	return s
}

func named(names ...string) config.Condition {
	return config.Condition{Services: &config.Services{Names: names}}
}

// sees checks the subscription's instances, as "ID@ADDRESS:PORT", and its keys.
func sees(s *Subscription, want string) func() error {
	return func() error {
		reading, err := s.Read()
		if err != nil {
			return err
		}
		data, err := reading.Snapshot()
		got := ""
		for _, i := range data.Services {
			got += fmt.Sprintf("%s@%s:%d", i.ID, i.Address, i.Port)
		}
		for key, value := range data.KV {
			got += key + "=" + value
		}
		if err == nil && got != want {
			err = fmt.Errorf("it sees %q, want %q", got, want)
		}
		return err
	}
}

func TestTasksShareAWatchUntilTheLastLeaves(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t)
	c.Add("web", "a")
	w := newWatcher(t, c.Address)
	first, second := subscribe(t, w, named("web")), subscribe(t, w, config.Condition{Services: &config.Services{Regexp: new("^web")}})
	testenv.Eventually(t, sees(second, "a@10.0.0.1:80"))
	counts := ""
	for _, s := range []*Subscription{first, second, second} {
		watches, _ := w.Stats()
		counts += fmt.Sprint(watches)
		s.Close()
	}
	if counts != "220" {
		t.Errorf("the numbers of watches were %s", counts)
	}
	testenv.Eventually(t, sees(subscribe(t, w, named("web")), "a@10.0.0.1:80"))
}

func TestAnInstanceCountsOnceUnderTwoSpellings(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t)
	c.Add("web", "a")
	c.Add("Web", "b")
	w := newWatcher(t, c.Address)
	for _, condition := range []config.Condition{named("WEB"), named("web", "Web"), {Services: &config.Services{Regexp: new("eb$")}}} {
		reading, err := w.Once(t.Context(), config.Task{Condition: condition}, nil)
		if count, _ := reading.Instances(); err != nil || count != 2 {
			t.Errorf("%+v has %d instances: %v", condition.Services, count, err)
		}
	}
}

func TestAFailingQueryIsNotAnEmptyAnswer(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t)
	proxy := testenv.StartProxy(t, c.Address)
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/v1/health/service/db" {
			w.WriteHeader(http.StatusTooManyRequests)
		}
		return r.URL.Path == "/v1/health/service/db"
	})
	s := subscribe(t, newWatcher(t, proxy.Address), named("web", "db"))
	testenv.Eventually(t, func() error {
		if _, err := s.Read(); err == nil {
			t.Fatal("a partial answer was read")
		} else if failure.CodeOf(err) != failure.ConsulUnreachable {
			return err
		}
		return nil
	})
	proxy.Restore()
	testenv.Eventually(t, sees(s, ""))
}

func TestAChangeIsNoticedAfterConsulLosesItsData(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t)
	for i := range 50 {
		c.Put("k", fmt.Sprint(i))
	}
	c.Add("web", "a")

	// A proxy swaps the server, so that the watch sees no error.
	rebuilt, proxy := testenv.StartConsul(t), testenv.StartProxy(t, c.Address)
	rebuilt.Put("k", "new")
	var probed, swapped atomic.Bool
	other := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: rebuilt.Address})
	other.ErrorLog = log.New(io.Discard, "", 0)
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if !swapped.Load() {
			probed.CompareAndSwap(false, strings.HasPrefix(r.URL.Path, "/v1/catalog/node/"))
			return false
		}
		other.ServeHTTP(w, r)
		return true
	})
	w := newWatcher(t, proxy.Address)
	go w.Run(t.Context())
	s := subscribe(t, w, config.Condition{ConsulKV: &config.ConsulKV{Path: "k"}})
	testenv.Eventually(t, func() error {
		if !probed.Load() {
			return errors.New("no probe yet")
		}
		return sees(s, "k=49")()
	})
	swapped.Store(true)
	testenv.Within(t, consul.BlockFor-5*time.Second, sees(s, "k=new")) // before the blocking query would end
}

func TestWatchesBeyondTheBudgetSeeEveryKindOfChange(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t)
	w := newWatcher(t, c.Address)
	var names []string
	for i := range 300 { // more than the agent has connections for
		names = append(names, fmt.Sprint("s", i))
	}
	testenv.Eventually(t, sees(subscribe(t, w, named(names...)), ""))
	testenv.Eventually(t, func() error {
		if watches, _ := w.Stats(); watches != len(names)+1 {
			return fmt.Errorf("%d watches, so nothing is polled yet", watches)
		}
		return nil
	})

	s, key := subscribe(t, w, named("web")), subscribe(t, w, config.Condition{ConsulKV: &config.ConsulKV{Path: "a/b"}})
	web := testenv.Instance{Service: "web", ID: "a", Port: 1}
	for _, step := range []struct {
		port         int
		status, want string
	}{{1, "", "a@10.0.0.1:1"}, {2, "", "a@10.0.0.1:2"}, {2, "critical", ""}, {2, "passing", "a@10.0.0.1:2"}} {
		web.Port, web.Status = step.port, step.status
		c.Register(web)
		c.Put("a/b", fmt.Sprint(step))
		testenv.Within(t, 30*time.Second, sees(s, step.want))
		testenv.Within(t, 30*time.Second, sees(key, fmt.Sprint("a/b=", step)))
	}
	if _, failed := w.Stats(); failed > 0 {
		t.Errorf("%d requests failed", failed)
	}
}

func TestAnUnrelatedChangeCostsFewReadsAndARefusedWakerLosesNone(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t)
	proxy := testenv.StartProxy(t, c.Address)
	var requests atomic.Int32
	var refuse atomic.Bool
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.URL.Path, probeName) && !strings.HasPrefix(r.URL.Path, "/v1/status") {
			requests.Add(1)
		}
		refused := refuse.Load() && strings.HasPrefix(r.URL.Path, "/v1/internal")
		if refused {
			w.WriteHeader(http.StatusNotFound)
		}
		return refused
	})
	w := newWatcher(t, proxy.Address)
	var names []string
	for i := range 200 {
		names = append(names, fmt.Sprint("s", i))
		// Consul itself wakes a blocking query for a service that it does not have.
		c.Register(testenv.Instance{Service: names[i], ID: names[i], Status: "critical"})
	}
	services := subscribe(t, w, named(names...))
	testenv.Eventually(t, sees(services, ""))
	for i := range 100 {
		testenv.Eventually(t, sees(subscribe(t, w, config.Condition{ConsulKV: &config.ConsulKV{Path: fmt.Sprint("k/", i)}}), ""))
	}
	settle := func() (since int32) {
		for last := int32(-1); last != requests.Load(); time.Sleep(time.Second) {
			last = requests.Load()
		}
		return requests.Swap(0)
	}
	c.Add("other", "first")
	settle()
	// The blocking queries all time out together now and then, and that is no change's cost.
	costsAtMost := func(most int32, change func(name string)) {
		t.Helper()
		var costs []int32
		for try := range 3 {
			change(fmt.Sprint("try", try))
			if costs = append(costs, settle()); costs[try] <= most {
				return
			}
		}
		t.Errorf("it has cost %v requests, and may cost %d", costs, most)
	}
	costsAtMost(16, func(name string) { c.Add("other", name) })
	costsAtMost(8, func(name string) { c.Put("k/"+name, "x") })

	refuse.Store(true)
	c.Add("other", "third") // which ends the waker's blocking query
	for _, name := range names[:3] {
		c.Register(testenv.Instance{Service: name, ID: "a", Port: 1})
		testenv.Eventually(t, sees(services, "a@10.0.0.1:1"))
		c.Remove("a")
		testenv.Eventually(t, sees(services, ""))
	}
}

func TestAThousandServicesAreWatchedOverTLS(t *testing.T) {
	t.Parallel()
	certificate, port := testenv.NewCertificate(t, t.TempDir(), "consul"), testenv.Port(t)
	c := testenv.StartConsul(t, fmt.Sprintf(`ports { https = %d } cert_file = %q key_file = %q`, port, certificate.CertFile, certificate.KeyFile))
	client, err := consul.New(config.Consul{Address: testenv.Address(port), TLS: config.ClientTLS{Enabled: true, Verify: true, CACert: certificate.CertFile}})
	testenv.Must(t, err)
	w := New(client, "", hclog.NewNullLogger())
	var names []string
	for i := range 1000 {
		names = append(names, fmt.Sprint("s", i))
	}
	s := subscribe(t, w, named(names...))
	testenv.Eventually(t, sees(s, ""))
	c.Add("s999", "a")
	testenv.Eventually(t, sees(s, "a@10.0.0.1:80"))
	if watches, failed := w.Stats(); watches < len(names) || failed > 0 {
		t.Errorf("%d watches, and %d requests failed", watches, failed)
	}
}

func TestASetSharesItsTasksWatchesAndHearsOnlyOfKinds(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t)
	c.Add("web", "a")
	w, set := newWatcher(t, c.Address), config.TaskSet{Regexp: "^web", Template: config.Task{Set: "pool"}}
	var wakes atomic.Int32
	listing := w.SubscribeSet(set, func() { wakes.Add(1) })
	defer listing.Close()
	task := w.Subscribe(new(config.Config).TaskOf(set, "web", true), func() {})
	defer task.Close()
	hasKinds := func(want string) func() error {
		return func() error {
			reading, err := listing.Read()
			if got := fmt.Sprintf("%q", reading.Kinds()); err == nil && got != want {
				err = fmt.Errorf("the kinds are %s, want %s", got, want)
			}
			return err
		}
	}
	testenv.Eventually(t, hasKinds(`map["web":[""]]`))
	if watches, _ := w.Stats(); watches != 2 {
		t.Errorf("there are %d watches for a catalog and one service", watches)
	}

	before := wakes.Load()
	c.Register(testenv.Instance{Service: "web", ID: "a", Port: 81})
	testenv.Eventually(t, sees(task, "a@10.0.0.1:81"))
	c.Register(testenv.Instance{Service: "web", ID: "a", Status: "critical"})
	testenv.Eventually(t, sees(task, ""))
	testenv.Must(t, hasKinds(`map["web":[""]]`)())
	if wakes.Load() != before {
		t.Error("a port or a check has woken the set")
	}

	c.Register(testenv.Instance{Service: "Web", ID: "b"})
	testenv.Eventually(t, hasKinds(`map["Web":[""] "web":[""]]`))
}

// No probe runs here, as if some write had hidden the restore from it.
func TestAnOlderSnapshotIsNoticedBeforeTheNextChangeHidesIt(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t, 1)[0]
	backup, _, err := c.Snapshot().Save(nil)
	testenv.Must(t, err)
	saved, err := io.ReadAll(backup)
	testenv.Must(t, errors.Join(err, backup.Close()))
	c.Add("web", "a")

	var waits atomic.Int32
	proxy := testenv.StartProxy(t, c.Address)
	proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Query().Has("index") {
			waits.Add(1)
		}
		return false
	})
	s := subscribe(t, newWatcher(t, proxy.Address), named("web"))
	testenv.Eventually(t, func() error {
		if waits.Load() == 0 {
			return errors.New("no blocking query yet")
		}
		return sees(s, "a@10.0.0.1:80")()
	})
	testenv.Must(t, c.Snapshot().Restore(nil, bytes.NewReader(saved)))
	testenv.Within(t, consul.BlockFor-5*time.Second, sees(s, ""))
}
