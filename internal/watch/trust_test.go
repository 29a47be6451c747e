package watch

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

const filteredHeader = "X-Consul-Results-Filtered-By-ACLs"

// trial is a task that has applied a service with an instance on each of some nodes.
type trial struct {
	t        *testing.T
	consul   *testenv.Consul
	setRules func(string)
	marks    atomic.Bool // plain reads, as a Consul that streams would
	task     *Subscription
	applied  snapshot.Summary
}

const readAll = `service_prefix "" { policy = "read" } node_prefix "" { policy = "read" } `

func newTrial(t *testing.T, nodes int, marked bool) *trial {
	t.Parallel()
	r := &trial{t: t, consul: testenv.StartConsul(t, testenv.WithACLs)}
	r.marks.Store(marked)
	for i := range nodes {
		r.add(fmt.Sprint("n", i))
	}
	proxy := testenv.StartProxy(t, r.consul.Address)
	proxy.Modify(func(resp *http.Response) {
		if r.marks.Load() && !resp.Request.URL.Query().Has("index") {
			resp.Header.Set(filteredHeader, "true")
		}
	})
	var token string
	token, r.setRules = r.consul.Token(readAll)
	client, err := consul.New(config.Consul{Address: proxy.Address, Token: token})
	testenv.Must(t, err)
	r.task = subscribe(t, New(client, "", hclog.NewNullLogger()), named("web"))
	r.applied = r.await(func(Reading) bool { return true }).Summary()
	return r
}

func (r *trial) add(node string) {
	r.consul.Register(testenv.Instance{Service: "web", ID: node, Node: node})
}

func (r *trial) deregister(node string) {
	_, err := r.consul.Catalog().Deregister(&api.CatalogDeregistration{Node: node}, nil)
	testenv.Must(r.t, err)
}

func (r *trial) await(wanted func(Reading) bool) (reading Reading) {
	testenv.Eventually(r.t, func() (err error) {
		if reading, err = r.task.Read(); err == nil && !wanted(reading) {
			err = errors.New("the watch has not moved")
		}
		return err
	})
	return reading
}

// expect verifies the first reading that differs. held is part of the reason, or empty for none.
func (r *trial) expect(held string) {
	r.t.Helper()
	err := ErrStale
	for errors.Is(err, ErrStale) {
		err = r.await(func(now Reading) bool { return now.Digest != r.applied.Digest }).Verify(r.t.Context(), &r.applied)
	}
	got := ""
	if err != nil {
		got = fmt.Sprint(err, failure.From(err, "").Evidence)
	}
	if (held == "") != (err == nil) || !strings.Contains(got, held) {
		r.t.Fatalf("got %q, want %q", got, held)
	}
}

func TestAHiddenInstanceIsMissedThoughOthersMakeUpTheCount(t *testing.T) {
	r := newTrial(t, 150, false)
	r.setRules(readAll + `node "n99" { policy = "deny" }`)
	r.add("new")
	r.expect("n99")
}

func TestMoreGoneNodesThanOneRequestHoldsAreAllAskedAbout(t *testing.T) {
	r := newTrial(t, 100, false)
	rules := `service_prefix "" { policy = "read" } node_prefix "" { policy = "read" } node "n99" { policy = "deny" }`
	for i := range 99 {
		r.deregister(fmt.Sprint("n", i))
	}
	r.setRules(rules)
	r.add("new")
	r.await(func(now Reading) bool {
		n, _ := now.Instances()
		s, _ := now.Snapshot()
		return n == 1 && s.Services["new.new.dc1"].ID != ""
	})
	r.expect(`node "n99"`)
}

func TestATokenThatWasAlwaysNarrowLetsInstancesLeave(t *testing.T) {
	r := newTrial(t, 3, true)
	r.deregister("n1")
	r.expect("")
}

func TestANewMarkIsWaitedOutAndOutranksASample(t *testing.T) {
	r := newTrial(t, 3, false)
	r.marks.Store(true)
	r.deregister("n1")
	r.expect("and did not before")
	r.applied.FilteredSince = time.Now().Add(-policyLag)
	r.expect("")

	r.applied.Contents, r.applied.Sources[`service "web"`] = nil, snapshot.Source{Count: 3, Sample: []string{"n0", "n1"}}
	r.expect(markedAsFiltered)
}

func TestAnOlderCatalogOfTheSameSizeIsHeld(t *testing.T) {
	r := newTrial(t, 2, false)
	source := r.applied.Sources[`service "web"`]
	source.Index += 1000
	r.applied.Sources[`service "web"`] = source
	r.deregister("n1")
	r.add("older")
	r.await(func(now Reading) bool { n, _ := now.Instances(); return n == 2 && now.Digest != r.applied.Digest })
	r.expect("went backwards")

	r.applied.Contents, r.applied.Rewind = nil, nil // as in a member's copy, or a release's record
	r.expect("went backwards")
}

func TestALowerIndexWithTheSameDataIsNoLoss(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t)
	c.Add("web", "a")
	var blocked atomic.Int32
	proxy := testenv.StartProxy(t, c.Address)
	proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Query().Has("index") && blocked.Add(1) == 1 {
			r.URL.RawQuery = "passing=1&trailing"
		}
		return false
	})
	proxy.Modify(func(resp *http.Response) {
		index, _ := strconv.Atoi(resp.Header.Get("X-Consul-Index"))
		if resp.Request.URL.Query().Has("trailing") {
			resp.Header.Set("X-Consul-Index", strconv.Itoa(index-1))
		}
	})
	r := &trial{t: t, task: subscribe(t, newWatcher(t, proxy.Address), named("web"))}
	r.applied = r.await(func(Reading) bool { return true }).Summary()
	r.await(func(Reading) bool { return blocked.Load() > 2 })
	c.Remove("a")
	r.expect("")
}

func TestAQueryThatBlockedUnderAnOldPolicyUndoesNoCorrection(t *testing.T) {
	r := newTrial(t, 2, false)
	r.setRules(`service_prefix "" { policy = "read" }`)
	r.deregister("n1")
	hidden := r.await(func(now Reading) bool { return len(now.InstanceKeys()) == 0 })
	time.Sleep(time.Second) // for the next query to block

	r.setRules(readAll)
	testenv.Must(t, hidden.Refresh(t.Context()))
	time.Sleep(consul.BlockFor + consul.BlockFor/16) // Consul adds up to a sixteenth
	testenv.Must(t, sees(r.task, "n0@10.0.0.1:0")())
}

func TestAnAnswerThatACorrectionHasOvertakenIsNeitherShownNorALoss(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t)
	c.Add("web", "a")
	proxy := testenv.StartProxy(t, c.Address)
	onItsWay, arrives := make(chan struct{}), make(chan struct{})
	var blocked atomic.Int32
	proxy.Modify(func(resp *http.Response) {
		if resp.Request.URL.Path == "/v1/health/service/web" && resp.Request.URL.Query().Has("index") && blocked.Add(1) == 1 {
			close(onItsWay)
			<-arrives
		}
	})
	r := &trial{t: t, task: subscribe(t, newWatcher(t, proxy.Address), named("web"))}
	first := r.await(func(Reading) bool { return true })
	r.applied = first.Summary()
	c.Add("web", "b")
	<-onItsWay
	c.Add("web", "c")
	testenv.Must(t, first.Refresh(t.Context()))
	close(arrives)
	time.Sleep(300 * time.Millisecond) // for hcat to carry it
	c.Remove("a", "b")
	r.await(func(now Reading) bool { return len(now.InstanceKeys()) == 1 })
	r.expect("")
}
