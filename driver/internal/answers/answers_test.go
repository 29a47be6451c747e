package answers

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/vmihailenco/msgpack/v5"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var must = testenv.Must

func same[T any](t *testing.T, name string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%.2000s", name, diff)
	}
}

func value(attribute, text string) []byte {
	packed, _ := msgpack.Marshal(map[string]string{attribute: text})
	return packed
}

func create(name string) providerhost.Exchange {
	return providerhost.Exchange{Action: providerhost.Create, Type: "t", Config: value("name", name)}
}

// made is a provider that makes an object with an ID.
func made(id string) func() (providerhost.Answer, error) {
	first := func(content []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), content)
	}
	return func() (providerhost.Answer, error) {
		return providerhost.ParseAnswer(providerhost.Create, first(first(value("id", id)))), nil
	}
}

func dies() (providerhost.Answer, error) { return providerhost.Answer{}, errors.New("it died") }

func stateWith(t *testing.T, ids ...string) statefile.State {
	var instances []string
	for i, id := range ids {
		instances = append(instances, fmt.Sprintf(`{"index_key": %d, "attributes": {"id": %q}}`, i, id))
	}
	s, err := statefile.Parse(fmt.Appendf(nil, `{"lineage": "L", "resources": [{"mode": "managed", "type": "t", "name": "n", "instances": [%s]}]}`, strings.Join(instances, ",")))
	must(t, err)
	return s
}

// replies lists the ID or the refusal that a replay has for each create.
func replies(r *Replay, names ...string) (got []string) {
	for _, name := range names {
		answer := r.Answer(create(name))
		reply := object.FromMessagePack(answer.State).ID
		for _, refusal := range []string{InFlight, NotMade} {
			if answer.Failed && strings.Contains(string(answer.Message), refusal) {
				reply = refusal
			}
		}
		got = append(got, reply)
	}
	return got
}

func inConsul(t *testing.T) Store {
	client, err := consul.New(config.Consul{Address: testenv.StartConsul(t).Address})
	must(t, err)
	scope := lease.Scope{Client: client}
	return Store{Dir: filepath.Join(t.TempDir(), "answers"), Shared: kv.InConsul(scope, "state/.answers/")}
}

func load(t *testing.T, s Store, name string) *Replay {
	r, err := s.Load(t.Context(), name)
	must(t, err)
	return r
}

func TestEachAnswerIsGivenOnceAndNeverForWhatTheStateHas(t *testing.T) {
	for name, store := range map[string]Store{"file": {Dir: t.TempDir()}, "Consul": inConsul(t)} {
		log := store.Begin(t.Context(), "run", Input{})
		for _, id := range []string{"1", "2", "3"} {
			_, err := log.Pass(create("equal"), made(id))
			must(t, err)
		}
		_, _ = log.Pass(create("cut short"), dies)
		_, _ = log.Pass(create("refused"), func() (providerhost.Answer, error) { return create("").Refuse("no"), nil })
		same(t, name+": in doubt, and unsaved", []bool{log.InDoubt(), log.Unsaved(stateWith(t, "2")), log.Unsaved(stateWith(t, "1", "2", "3"))}, []bool{true, true, false})

		replay := load(t, store, "run")
		replay.Start(stateWith(t, "2"))
		same(t, name, replies(replay, "equal", "equal", "equal", "cut short", "cut short", "refused", "new"), []string{"1", "3", NotMade, InFlight, NotMade, NotMade, NotMade})
		_, exact := replay.Outcome(stateWith(t, "1", "2", "3"))
		_, exactWithoutOne := replay.Outcome(stateWith(t, "1", "2"))
		same(t, name+": exact", []bool{exact, exactWithoutOne}, []bool{true, false})

		must(t, log.Discard(t.Context()))
		same(t, name+": gone", load(t, store, "run") == nil, true)
	}
}

func TestAnotherHostReadsALargeInputAndManyAnswers(t *testing.T) {
	store, in := inConsul(t), Input{KV: map[string]string{}}
	for range 30_000 { // which makes more than one of Consul's values can hold
		in.KV[rand.Text()] = rand.Text()
	}
	log := store.Begin(t.Context(), "run", in)
	var calls sync.WaitGroup
	var names []string
	for i := range 200 {
		names = append(names, fmt.Sprint(i))
		calls.Go(func() {
			if _, err := log.Pass(create(fmt.Sprint(i)), made(fmt.Sprint(i))); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()

	store.Dir = t.TempDir()
	replay := load(t, store, "run")
	replay.Start(stateWith(t))
	same(t, "input", replay.Input, in)
	same(t, "answers", replies(replay, names...), names)
}

func TestACreateThatCannotBeNotedIsNotSent(t *testing.T) {
	blocked := filepath.Join(t.TempDir(), "a file")
	must(t, os.WriteFile(blocked, nil, 0o600))
	_, err := Store{Dir: blocked}.Begin(t.Context(), "run", Input{}).Pass(create("a"), func() (providerhost.Answer, error) {
		t.Error("it was sent")
		return dies()
	})
	if _, ok := errors.AsType[*NotKeptError](err); !ok {
		t.Errorf("got %v", err)
	}
}

func TestAFileThatIsCutShortKeepsItsWholeLinesAndANewerFormatIsRefused(t *testing.T) {
	store := Store{Dir: filepath.Join(t.TempDir(), "answers")}
	log := store.Begin(t.Context(), "run", Input{})
	for _, id := range []string{"a", "b"} {
		_, err := log.Pass(create(id), made(id))
		must(t, err)
	}
	file := filepath.Join(store.Dir, "run")
	info, err := os.Stat(file)
	must(t, err)
	same(t, "mode", info.Mode().Perm(), 0o600)
	must(t, os.Truncate(file, info.Size()-5))
	replay := load(t, store, "run")
	replay.Start(stateWith(t))
	same(t, "answers", replies(replay, "a", "b"), []string{"a", InFlight})

	must(t, store.append("run", []byte(`{"version": 2}`)))
	if _, err := store.Load(t.Context(), "run"); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}

func TestEqualCreatesReturnToTheirOwnAddresses(t *testing.T) {
	store := Store{Dir: t.TempDir()}
	log := store.Begin(t.Context(), "run", Input{})
	for _, id := range []string{"1", "2", "3"} {
		_, err := log.Pass(create("equal"), made(id))
		must(t, err)
	}
	replay := load(t, store, "run")
	replay.Start(stateWith(t))
	replay.Place(map[string]string{"t.n[0]": "3", "t.n[2]": "1"})
	var got []string
	for _, address := range []string{"t.n[1]", "t.n[0]", "t.n[2]"} {
		replay.Creating(address, true)
		got = append(got, replies(replay, "equal")...)
		replay.Creating(address, false)
	}
	same(t, "the IDs", got, []string{"2", "3", "1"})
}
