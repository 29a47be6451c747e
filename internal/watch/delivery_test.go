package watch

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/internal/watch/internal/source"
)

// rig drives one watch by hand, in the place of its fetcher and of hcat.
type rig struct {
	watch *watch
	wakes int
}

func (b *rig) changed(_ source.Query, n update) {
	if !n.onlyIndex {
		b.wakes++
	}
}

func answerAt(index uint64, data byte) *source.Answer {
	return &source.Answer{Index: index, Digest: [32]byte{data}}
}

func (b *rig) fetch(index uint64, data byte) result {
	r, _ := b.watch.receive(result{epoch: b.watch.owner.epoch, answer: answerAt(index, data)})
	return r
}

func (b *rig) fail() result {
	r, _ := b.watch.receive(result{epoch: b.watch.owner.epoch, err: failure.New(failure.ConsulUnreachable, "down")})
	return r
}

func (b *rig) carry(r result) { b.watch.Notify(r) }

func (b *rig) correct(index uint64, data byte) {
	b.watch.correct(b.watch.answer, answerAt(index, data))
}

func (b *rig) String() string {
	shown := "nothing"
	if b.watch.err != nil {
		shown = "an error"
	} else if b.watch.answer != nil {
		shown = string(b.watch.answer.Digest[:1])
	}
	return fmt.Sprintf("%s, %d wakes, %d rewinds", shown, b.wakes, b.watch.rewinds)
}

func TestWhatAWatchShows(t *testing.T) {
	// Each script follows a first answer, "a" at index 10, which hcat has not carried yet.
	for name, test := range map[string]struct {
		script func(b *rig, first result)
		want   string
	}{
		"a first answer does not wait for hcat": {func(*rig, result) {}, "a, 1 wakes, 0 rewinds"},
		"hcat's copy of it is no news":          {func(b *rig, first result) { b.carry(first) }, "a, 1 wakes, 0 rewinds"},
		"a change waits for hcat":               {func(b *rig, _ result) { b.fetch(11, 'b') }, "a, 1 wakes, 0 rewinds"},
		"hcat brings a change":                  {func(b *rig, _ result) { b.carry(b.fetch(11, 'b')) }, "b, 2 wakes, 0 rewinds"},
		"a new index wakes no task":             {func(b *rig, _ result) { b.carry(b.fetch(11, 'a')) }, "a, 1 wakes, 0 rewinds"},
		"a lower index is a rewind":             {func(b *rig, _ result) { b.carry(b.fetch(9, 'b')) }, "b, 2 wakes, 1 rewinds"},
		"an error wakes once": {func(b *rig, _ result) {
			b.carry(b.fail())
			b.carry(b.fail())
		}, "an error, 2 wakes, 0 rewinds"},
		"the same answer ends an error": {func(b *rig, _ result) {
			b.carry(b.fail())
			b.carry(b.fetch(10, 'a'))
		}, "a, 3 wakes, 0 rewinds"},
		"the same answer ends an error that is still on its way": {func(b *rig, _ result) {
			failed, again := b.fail(), b.fetch(10, 'a')
			b.carry(failed)
			b.carry(again)
		}, "a, 3 wakes, 0 rewinds"},
		"an older answer does not undo a correction": {func(b *rig, _ result) {
			held := b.fetch(11, 'b')
			b.correct(12, 'c')
			b.carry(held)
		}, "c, 2 wakes, 0 rewinds"},
		"nor does one from before a policy was mended": {func(b *rig, first result) {
			b.correct(10, 'b')
			b.carry(first)
		}, "b, 2 wakes, 0 rewinds"},
		"nor does an older error": {func(b *rig, _ result) {
			held := b.fail()
			b.correct(11, 'b')
			b.carry(held)
		}, "b, 2 wakes, 0 rewinds"},
		"a newer answer survives a slow correction": {func(b *rig, _ result) {
			held := b.fetch(12, 'c')
			b.correct(11, 'b')
			b.carry(held)
		}, "c, 3 wakes, 0 rewinds"},
		"a correction holds though the index has moved": {func(b *rig, first result) {
			b.carry(b.fetch(11, 'a'))
			b.watch.correct(first.answer, answerAt(12, 'b'))
		}, "b, 2 wakes, 0 rewinds"},
		"a correction yields to newer data": {func(b *rig, first result) {
			b.carry(b.fetch(12, 'c'))
			b.watch.correct(first.answer, answerAt(11, 'b'))
		}, "c, 2 wakes, 0 rewinds"},
		"an answer from before a rebuild is dropped": {func(b *rig, _ result) {
			held := b.fetch(11, 'b')
			b.watch.owner.startEpoch()
			b.carry(held)
		}, "nothing, 2 wakes, 0 rewinds"},
	} {
		t.Run(name, func(t *testing.T) {
			q := source.ForTask(config.Task{Condition: named("web")}, "")[0].Inputs[0].Query()
			owner := &Watcher{log: hclog.NewNullLogger(), epoch: newEpoch()}
			b := &rig{watch: newWatch(owner, q, 1)}
			b.watch.listeners[b] = true
			owner.watches = map[source.Query]*watch{q: b.watch}
			test.script(b, b.fetch(10, 'a'))
			if b.String() != test.want {
				t.Errorf("it shows %s; want %s", b, test.want)
			}
		})
	}
}

func TestATaskIsWokenForAllThatReadSays(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t)
	proxy := testenv.StartProxy(t, c.Address)
	woken := make(chan struct{}, 1)
	condition := config.Condition{UseAsModuleInput: true, Services: &config.Services{Regexp: new("^web")}}
	s := newWatcher(t, proxy.Address).Subscribe(config.Task{Condition: condition}, func() { wait.Wake(woken) })
	await := func(check func() error) { // looks only when woken, as a task does
		t.Helper()
		for {
			select {
			case <-woken:
			case <-time.After(30 * time.Second):
				t.Fatalf("not woken; the check now says: %v", check())
			}
			if check() == nil {
				return
			}
		}
	}

	await(sees(s, ""))
	c.Add("web", "a")
	await(sees(s, "a@10.0.0.1:80"))
	proxy.Cut()
	await(func() error {
		if _, err := s.Read(); failure.CodeOf(err) != failure.ConsulUnreachable {
			return fmt.Errorf("the error is %w", err)
		}
		return nil
	})
	proxy.Restore()
	await(sees(s, "a@10.0.0.1:80"))

	s.Close()
	if _, err := s.Read(); !errors.Is(err, ErrPending) {
		t.Errorf("a closed subscription reads with the error %v", err)
	}
}

func TestAfterErrStaleReadShowsTheNewerData(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t)
	proxy := testenv.StartProxy(t, c.Address)
	proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Query().Has("index") { // no blocking query ever returns
			<-r.Context().Done()
		}
		return r.Context().Err() != nil
	})
	w := newWatcher(t, proxy.Address)
	c.Add("web", "a")
	before, err := w.Once(t.Context(), config.Task{Condition: named("web")}, nil)
	testenv.Must(t, err)
	c.Remove("a")
	s := subscribe(t, w, named("web"))
	testenv.Eventually(t, sees(s, ""))
	empty, err := s.Read()
	testenv.Must(t, err)

	c.Add("web", "b")
	if err := empty.Verify(t.Context(), new(before.Summary())); !errors.Is(err, ErrStale) {
		t.Fatalf("Verify returned %v", err)
	}
	testenv.Must(t, sees(s, "b@10.0.0.1:80")())
}

// stuckReading returns the first answer about web, which its watch never gets past.
func stuckReading(t *testing.T, c *testenv.Consul) (*Subscription, Reading) {
	proxy := testenv.StartProxy(t, c.Address)
	proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Query().Has("index") {
			<-r.Context().Done()
		}
		return r.Context().Err() != nil
	})
	s := subscribe(t, newWatcher(t, proxy.Address), named("web"))
	testenv.Eventually(t, func() error { _, err := s.Read(); return err })
	first, err := s.Read()
	testenv.Must(t, err)
	return s, first
}

func TestAnAnswerOlderThanWhatWasAppliedIsAskedForAgain(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t)
	c.Add("web", "a", "dead")
	s, old := stuckReading(t, c)
	c.Remove("dead")
	applied, err := newWatcher(t, c.Address).Once(t.Context(), config.Task{Condition: named("web")}, nil)
	testenv.Must(t, err)

	if err := old.Verify(t.Context(), new(applied.Summary())); !errors.Is(err, ErrStale) {
		t.Fatalf("Verify returned %v", err)
	}
	testenv.Must(t, sees(s, "a@10.0.0.1:80")())
}

// A Consul that is replaying its log after a restart gives such answers.
func TestAnOlderAnswerWithTodaysDataIsNoLoss(t *testing.T) {
	t.Parallel()
	c := testenv.StartConsul(t)
	c.Add("web", "a")
	_, old := stuckReading(t, c)
	c.Add("web", "brief")
	applied, err := newWatcher(t, c.Address).Once(t.Context(), config.Task{Condition: named("web")}, nil)
	testenv.Must(t, err)
	c.Remove("brief")

	summary := applied.Summary()
	if err := old.Verify(t.Context(), &summary); err != nil || summary.Rewind != nil {
		t.Fatalf("Verify returned %v, and noted the rewind %v", err, summary.Rewind)
	}
}

func TestTheFirstAnswerIsNotFromALogThatIsBeingReplayed(t *testing.T) {
	t.Parallel()
	replaying, caughtUp := testenv.StartConsul(t), testenv.StartConsul(t)
	replaying.Add("web", "old")
	caughtUp.Add("web", "a")
	proxy := testenv.StartProxy(t, caughtUp.Address)
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Query().Has("consistent") {
			return false
		}
		if r.URL.Query().Has("index") {
			<-r.Context().Done()
			return true
		}
		httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: replaying.Address}).ServeHTTP(w, r)
		return true
	})
	s := subscribe(t, newWatcher(t, proxy.Address), named("web"))
	testenv.Eventually(t, func() error {
		_, err := s.Read()
		return err
	})
	testenv.Must(t, sees(s, "a@10.0.0.1:80")())
}

func TestOnceNeitherWaitsForHcatNorBlocks(t *testing.T) {
	c := testenv.StartConsul(t)
	c.Add("web", "a")
	proxy := testenv.StartProxy(t, c.Address)
	var blocking atomic.Int32
	proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Query().Has("index") {
			blocking.Add(1)
		}
		return false
	})
	w := newWatcher(t, proxy.Address)
	// A busy machine can spoil any one try, and hcat's delay would spoil them all.
	testenv.Eventually(t, func() error {
		blocking.Store(0)
		start := time.Now()
		_, err := w.Once(t.Context(), config.Task{Condition: config.Condition{Services: &config.Services{Regexp: new("^web")}}}, nil)
		testenv.Must(t, err)
		if took := time.Since(start); took >= 100*time.Millisecond || blocking.Load() > 0 {
			return fmt.Errorf("a listing and its service took %s, with %d blocking queries", took, blocking.Load())
		}
		return nil
	})
}

// This test must not run beside others, whose goroutines it would count.
func TestNoGoroutineOutlivesTheLastSubscription(t *testing.T) {
	c := testenv.StartConsul(t)
	w := newWatcher(t, c.Address)
	var names []string
	for i := range maxBlocking + 1 {
		names = append(names, fmt.Sprint("s", i))
	}
	for _, id := range []string{"first", "second"} { // the second finds hcat at rest
		s := subscribe(t, w, named(names...))
		testenv.Eventually(t, func() error {
			if watches, _ := w.Stats(); watches == len(names) {
				return errors.New("nothing is polled yet")
			}
			return nil
		})
		c.Add("s0", id)
		testenv.Eventually(t, sees(s, id+"@10.0.0.1:80"))
		s.Close()
		c.Remove(id)
		testenv.Eventually(t, noGoroutineLeft)
	}
}

func noGoroutineLeft() error {
	dump := make([]byte, 4<<20)
	for stack := range strings.SplitSeq(string(dump[:runtime.Stack(dump, true)]), "\n\n") {
		ours := strings.Contains(stack, "internal/watch.") || strings.Contains(stack, "hcat.(*view)")
		if ours && !strings.Contains(stack, "testing.tRunner") {
			return errors.New(stack)
		}
	}
	return nil
}
