//go:build soak

package e2e

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// gateQuestion asks whether an instance is live or gone. A yes means that the device has all the entries, or none.
type gateQuestion struct {
	goal     placement.Goal
	endpoint string
	entries  []taskEntry
}

func (w *world) question(goal placement.Goal, i testenv.Instance) gateQuestion {
	q := gateQuestion{goal: goal, endpoint: endpointOf(i)}
	for _, t := range w.tasksOf(i.Service) {
		entry := t.layout.entry(i)
		mayStayForAnother := entry == i.Address && len(w.ports[i.Address]) > 1 // which may have left too, and still be draining
		if goal == placement.Live || !mayStayForAnother {
			q.entries = append(q.entries, taskEntry{t.name, entry})
		}
	}
	return q
}

// gateWord is a yes.
type gateWord struct {
	gateQuestion
	asked, answered time.Time
	waited          bool // or else it was a health check
}

// gateClient asks the gate of any daemon, all through the faults, and keeps each yes for the judges.
type gateClient struct {
	ctx     context.Context
	daemons []*api.Client
	asking  sync.WaitGroup

	mu     sync.Mutex
	recent []gateQuestion
	words  []gateWord
}

// start begins the health checks.
func (c *gateClient) start(t *testing.T, daemons []*daemon) {
	c.ctx = t.Context()
	for _, d := range daemons {
		c.daemons = append(c.daemons, api.NewClient(d.url, "", "the soak", nil))
	}
	if len(daemons) == 0 {
		return
	}
	t.Cleanup(c.asking.Wait)
	c.asking.Go(func() {
		for wait.Sleep(c.ctx, 100*time.Millisecond) {
			c.mu.Lock()
			q := c.recent[rand.IntN(len(c.recent))]
			c.mu.Unlock()
			c.ask(q, 0)
		}
	})
}

func (c *gateClient) isStarted() bool { return len(c.daemons) > 0 }

// askNowAndThen has the health checks ask a question, until newer ones have taken its place.
func (c *gateClient) askNowAndThen(q gateQuestion) {
	const kept = 6
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent = append(c.recent[max(len(c.recent)-kept+1, 0):], q)
}

// ask returns the gate's result, or Waiting if there is no answer.
func (c *gateClient) ask(q gateQuestion, patience time.Duration) placement.Result {
	asked := time.Now()
	answer, err := c.daemons[rand.IntN(len(c.daemons))].Gate(c.ctx, api.GateQuery{Goal: q.goal, Instances: []string{q.endpoint}, Wait: patience})
	if err != nil {
		return placement.Waiting
	}
	if answer.Success {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.words = append(c.words, gateWord{q, asked, time.Now(), patience > 0})
	}
	return answer.Instances[0].Result
}

// await waits in the background, as `lockstep wait` does.
func (c *gateClient) await(q gateQuestion) <-chan placement.Result {
	ended := make(chan placement.Result, 1)
	c.asking.Go(func() {
		for wait.Sleep(c.ctx, 100*time.Millisecond) {
			if result := c.ask(q, 10*time.Second); result != placement.Waiting {
				ended <- result
				return
			}
		}
	})
	return ended
}

func (c *gateClient) heard() []gateWord {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.words)
}

// deployment is a rolling deploy of one instance: the old one is removed once the gate says that the new one is live.
type deployment struct {
	serving, next testenv.Instance
	waitingFor    gateQuestion
	answer        <-chan placement.Result // nil between two deploys
}

// deploy goes on with the deploy if the gate lets it, or begins another.
func (w *world) deploy() {
	if d := &w.deployment; w.hasDaemons() && w.advanceDeploy() == nil {
		d.next = w.add(webService, deployed)
		w.awaitInDeploy(placement.Live, d.next)
	}
}

func (w *world) awaitInDeploy(goal placement.Goal, i testenv.Instance) {
	w.deployment.waitingFor = w.question(goal, i)
	w.deployment.answer = w.client.await(w.deployment.waitingFor)
}

// advanceDeploy returns what the deploy is waiting for, or nil if it is over.
func (w *world) advanceDeploy() error {
	d := &w.deployment
	select {
	case result := <-d.answer:
		must(w.t, holds(result == placement.Reached || result == placement.Unknown && w.mayHaveLostHistory,
			"a deploy that waited for %s to be %s was told: %s", d.waitingFor.endpoint, d.waitingFor.goal, result))
		old := d.serving
		d.serving, d.answer = d.next, nil
		if d.waitingFor.goal == placement.Gone {
			w.achieved["deploys"]++
		} else if old.ID != "" {
			w.remove(old)
			w.awaitInDeploy(placement.Gone, old)
		}
	default:
	}
	return holds(d.answer == nil, "a deploy waits for %s to be %s", d.waitingFor.endpoint, d.waitingFor.goal)
}
