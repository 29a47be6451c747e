package secrets

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

const storedPassword = `{{ (secret "kv/device").Data.password }}`

func (m *modelVault) changesWithin(limit time.Duration, use *Use) bool {
	ctx, cancel := context.WithTimeout(m.t.Context(), limit)
	defer cancel()
	return use.AwaitChange(ctx)
}

func TestALookFindsAChangeAndMakesNothing(t *testing.T) {
	const others = leasedUser + `{{ (secret "gcp/token/device").Data.serial }}{{ (secret "pki/issue/device" "a=b").Data.serial }}{{ timestamp }}`
	for _, c := range []struct{ name, before, text string }{
		{"a stored secret", "wrong", others + storedPassword},
		{"one that was missing", "", others + storedPassword},
		{"a static role", "wrong", `{{ (secret "db/static-creds/device").Data.password }}`},
		{"what a write is made from", "wrong", `{{ (secret "pki/issue/device" (print "a=" (secret "kv/device").Data.password)).Data.serial }}`},
		{"what a failed write was made from", "wrong", `{{ secret "pki/issue/absent" (print "a=" (secret "kv/device").Data.password) }}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			withModel(t, role{time.Minute, time.Minute, false}, func(m *modelVault) {
				m.password = c.before
				_, use, _ := m.begin(c.text)
				use.Release()
				m.change(func() { m.down = true })
				inOutage := m.changesWithin(time.Minute, use)
				m.change(func() { m.down = false })
				before := m.changesWithin(5*time.Minute, use)
				m.change(func() { m.password = "right" })
				if after := m.changesWithin(2*pollInterval, use); inOutage || before || !after {
					m.t.Errorf("it found a change in an outage: %t, before there was one: %t, and after: %t", inOutage, before, after)
				}
				for _, path := range []string{"db/creds/device", "gcp/token/device", "pki/issue/device", "pki/issue/absent"} {
					if m.requests[path] > 1 {
						m.t.Errorf("%s was asked for %d times", path, m.requests[path])
					}
				}
			})
		})
	}
}

func TestANewTokenChangesALeasedSecret(t *testing.T) {
	withModel(t, role{time.Hour, time.Hour, true}, func(m *modelVault) {
		use := m.wantUser("0")
		use.Release()
		m.logIn("next-token", time.Hour)
		if !m.changesWithin(2*pollInterval, use) || len(m.leases) != 1 {
			m.t.Errorf("it found no change, or took one of %d leases", len(m.leases))
		}
	})
}

func TestFailingTasksShareTheirLooks(t *testing.T) {
	withModel(t, role{}, func(m *modelVault) {
		const tasks = 30
		m.password = "wrong"
		var looking sync.WaitGroup
		for range tasks {
			_, use, err := m.begin(storedPassword)
			testenv.Must(m.t, err)
			looking.Go(func() { m.changesWithin(time.Minute, use) })
			time.Sleep(100 * time.Millisecond)
		}
		looking.Wait()
		if looks := m.requests["kv/device"] - tasks; looks > 63 {
			m.t.Errorf("Vault was asked %d times in 63 s", looks)
		}
	})
}

func (s *site) testChanges(t *testing.T) {
	put := func(value string) func() { return func() { s.consul.Put("changing/"+value, value) } }
	store := func(path string) func() {
		return func() { s.write(t, path, map[string]any{"data": map[string]any{"password": "another"}}) }
	}
	s.consul.Put("changing/present", "before")
	s.write(t, "secret/data/changing", map[string]any{"data": map[string]any{"password": "before"}})
	s.write(t, "old/changing", map[string]any{"data": "before"})
	for text, change := range map[string]func(){
		`{{ key "changing/present" }}`:                        put("present"),
		`{{ key "changing/missing" }}`:                        put("missing"),
		`{{ len (ls "changing") }}`:                           put("listed"),
		`{{ len (service "changing") }}`:                      func() { s.consul.Add("changing", "c") },
		`{{ (secret "secret/changing").Data.data.password }}`: store("secret/data/changing"),
		`{{ (secret "old/changing").Data.data }}`:             store("old/changing"),
		`{{ secrets "old" }}`:                                 store("old/listed"),
	} {
		r := s.resolver(t)
		_, use, _ := r.Resolve(t.Context(), []config.Provider{{Name: "device", TaskEnv: map[string]string{"V": text}}})
		before := use.hasChanged(t.Context())
		change()
		clear(r.sharedReads.byName)
		if after := use.hasChanged(t.Context()); before || !after {
			t.Errorf("%s has changed before: %t, and after: %t", text, before, after)
		}
	}
}
