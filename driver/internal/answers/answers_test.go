package answers

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

var must = testenv.Must

func value(attribute, text string) []byte {
	packed, _ := msgpack.Marshal(map[string]string{attribute: text})
	return packed
}

// made is a provider that makes an object with an ID.
func made(id string) providerhost.Ask {
	first := func(content []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), content)
	}
	return func() (providerhost.Answer, error) {
		return providerhost.ParseAnswer(providerhost.Create, first(first(value("id", id)))), nil
	}
}

// reversing stands in for a backend's keys. The zero value asks for no encryption.
type reversing bool

func (r reversing) Wrap(ctx context.Context, secret []byte) ([]byte, error) {
	if !r {
		return nil, nil
	}
	return r.Unwrap(ctx, secret)
}

func (reversing) Unwrap(_ context.Context, envelope []byte) ([]byte, error) {
	secret := slices.Clone(envelope)
	slices.Reverse(secret)
	return secret, nil
}

func inConsul(t *testing.T) Store {
	client, err := consul.New(config.Consul{Address: testenv.StartConsul(t).Address})
	must(t, err)
	scope := lease.Scope{Client: client}
	return Store{Keys: reversing(true), Dir: filepath.Join(t.TempDir(), "answers"), Shared: kv.InConsul(scope, "state/.answers/")}
}

// terraform prints steps, of which its log hears only when it catches up.
type terraform struct {
	*Log
	mu      sync.Mutex
	printed []state.JournalEntry
}

func begin(t *testing.T, store Store, instances string) *terraform {
	before, err := statefile.Parse([]byte(`{"resources": [{"mode": "managed", "type": "t", "name": "n", "instances": [` + instances + `]}]}`))
	must(t, err)
	tf := &terraform{}
	tf.Log = store.Begin(t.Context(), Apply{
		Name: "run", Before: before, Resources: func() map[string]tfmodule.Resource { return nil }, Journal: func(state.JournalEntry) {},
		Origins: func() map[string]map[string]tfmodule.Origin { return nil },
		CatchUp: func() {
			tf.mu.Lock()
			defer tf.mu.Unlock()
			for _, step := range tf.printed {
				tf.Step(step)
			}
			tf.printed = nil
		},
	})
	tf.print("t.other", state.Create, state.StepPlanned)
	return tf
}

func onDisk(t *testing.T) Store {
	return Store{Dir: filepath.Join(t.TempDir(), "answers"), Keys: reversing(false)}
}

func (tf *terraform) print(address string, action state.Action, step state.Step) {
	tf.mu.Lock()
	defer tf.mu.Unlock()
	tf.printed = append(tf.printed, state.JournalEntry{Address: address, Action: action, Step: step})
}

func (tf *terraform) call(action providerhost.Action, prior []byte, ask providerhost.Ask) error {
	e := providerhost.Exchange{Action: action, Type: "t", Prior: prior, Schema: func() providerhost.Schema { return providerhost.Schema{} }}
	_, err := tf.Arrive(e)(tf.ctx, ask)
	return err
}

func (tf *terraform) create(address string, ask providerhost.Ask) error {
	tf.AwaitTurn(tf.ctx, "t")
	tf.print(address, state.Create, state.StepStarted)
	return tf.call(providerhost.Create, nil, ask)
}

// ids spells each create as ADDRESS=ID.
func ids(kept recovery.Answers) (found []string) {
	for _, call := range kept.Calls {
		found = append(found, call.Address+"="+object.FromJSON(call.Attributes).ID)
	}
	slices.Sort(found)
	return found
}

func load(t *testing.T, store Store) recovery.Answers {
	kept, err := store.Load(t.Context(), "run")
	must(t, err)
	return kept
}

func TestAnotherHostReadsEachAnswerAtItsOwnAddressAndConsulCannot(t *testing.T) {
	store := inConsul(t)
	tf := begin(t, store, "")
	var calls sync.WaitGroup
	var want []string
	for i := range 200 {
		address, id := fmt.Sprintf("t.n[%d]", i), fmt.Sprint("hush-", rand.Text())
		if i == 0 { // more than one of Consul's values can hold
			id = strings.Repeat(id, 30_000)
		}
		want = append(want, address+"="+id)
		calls.Go(func() {
			if err := tf.create(address, made(id)); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()

	store.Dir = t.TempDir()
	slices.Sort(want)
	testenv.Equal(t, "all are at their addresses", slices.Equal(ids(load(t, store)), want), true)
	stored, err := store.Shared.List(t.Context(), "")
	must(t, err)
	testenv.Equal(t, "one can be read", slices.ContainsFunc(stored, func(p kv.Pair) bool { return strings.Contains(string(p.Value), "hush-") }), false)
}

func TestACreateThatOutstaysItsTurnIsNeverGivenAnothersAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tf := begin(t, onDisk(t), "")
		for _, late := range []string{"t.n[0]", "t.n[1]"} {
			tf.AwaitTurn(t.Context(), "t")
			tf.print(late, state.Create, state.StepStarted)
		}
		must(t, tf.call(providerhost.Create, nil, made("1")))
		must(t, tf.call(providerhost.Create, nil, made("0")))
		must(t, tf.create("t.n[2]", made("2")))
		testenv.Equal(t, "the answers", ids(tf.Answers()), []string{"=0", "=1", "t.n[2]=2"})

		begun := time.Now()
		for range 100 { // plans that Terraform refuses
			tf.AwaitTurn(t.Context(), "t")
		}
		testenv.Equal(t, "they hold the run up", time.Since(begun) > 2*turnLimit, false)
	})
}

func TestAChangeIsBoundToItsGeneration(t *testing.T) {
	tf := begin(t, onDisk(t), `{"index_key": 0, "attributes": {"name": "a"}}, {"index_key": 1, "attributes": {"name": "b"}},
		{"index_key": 1, "deposed": "0000000f", "attributes": {"name": "c"}}`)
	for _, address := range []string{"t.n[0]", "t.n[1]"} {
		tf.print(address, state.Replace, state.StepPlanned)
		tf.print(address, state.Delete, state.StepStarted)
	}
	for _, name := range []string{"unknown", "c", "a"} {
		must(t, tf.call(providerhost.Delete, value("name", name), func() (a providerhost.Answer, _ error) { return a, nil }))
	}
	must(t, errors.Join(tf.create("t.n[0]", made("0")), tf.create("t.n[1]", made("1"))))
	var got []string
	for _, call := range tf.Answers().Calls {
		got = append(got, fmt.Sprint(call.Action, " ", call.Address, call.Former.Deposed, " ", call.Deposes))
	}
	testenv.Equal(t, "the calls", got, []string{"delete t.n[1]0000000f false", "delete t.n[0] false", "create t.n[0] false", "create t.n[1] true"})
}

func TestACreateThatCannotBeNotedIsNotSent(t *testing.T) {
	store := onDisk(t)
	must(t, os.WriteFile(store.Dir, nil, 0o600))
	err := begin(t, store, "").create("t.n", func() (a providerhost.Answer, _ error) {
		t.Error("it was sent")
		return a, nil
	})
	if _, ok := errors.AsType[*NotKeptError](err); !ok {
		t.Errorf("got %v", err)
	}
}

func TestAFileThatIsCutShortKeepsItsWholeLinesAndANewerFormatIsRefused(t *testing.T) {
	store := onDisk(t)
	tf := begin(t, store, "")
	must(t, errors.Join(tf.create("t.a", made("a")), tf.create("t.b", made("b"))))
	file := filepath.Join(store.Dir, "run")
	info, err := os.Stat(file)
	must(t, err)
	testenv.Equal(t, "mode", info.Mode().Perm(), 0o600)
	must(t, os.Truncate(file, info.Size()-5))
	testenv.Equal(t, "answers", ids(load(t, store)), []string{"t.a=a", "t.b="})

	must(t, store.append("run", []byte(`{"version": 4}`)))
	if _, err := store.Load(t.Context(), "run"); err == nil || !strings.Contains(err.Error(), "format 4") {
		t.Errorf("got %v", err)
	}
}

func TestACreateWaitsForAnAnnouncementThatIsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tf := begin(t, onDisk(t), "")
		for _, id := range []string{"a", "b"} {
			tf.AwaitTurn(t.Context(), "t")
			time.AfterFunc(time.Second, func() { tf.print("t."+id, state.Create, state.StepStarted) })
			must(t, tf.call(providerhost.Create, nil, made(id)))
		}
		testenv.Equal(t, "the answers", ids(tf.Answers()), []string{"t.a=a", "t.b=b"})
	})
}
