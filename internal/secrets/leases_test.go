package secrets

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// These tests have a model of Vault, so that hours pass on a simulated clock.

const (
	leasedUser = `{{ (secret "db/creds/device").Data.user }}`
	tokenTTL   = time.Minute
)

type role struct {
	ttl, maxTTL time.Duration
	renewable   bool
}

type modelLease struct {
	token      string
	made, ends time.Time
}

type modelVault struct {
	role
	t        *testing.T
	resolver *Resolver
	sink     string

	mu       sync.Mutex
	down     bool
	password string
	tokens   map[string]time.Time // when each ends
	leases   []*modelLease        // the user of each is its index
	requests map[string]int       // by path
}

// withModel runs a test whose Vault has an agent that has just logged in.
func withModel(t *testing.T, r role, test func(*modelVault)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		m := &modelVault{role: r, t: t, sink: filepath.Join(t.TempDir(), "sink"), tokens: map[string]time.Time{}, requests: map[string]int{}}
		m.logIn("first-token", 1000*time.Hour)
		cfg := &config.Config{
			Consul: config.Consul{Address: "127.0.0.1:1"}, // neither is dialled
			Vault:  config.Vault{Enabled: true, Address: "http://127.0.0.1:1", AgentTokenFile: m.sink},
		}
		client, err := consul.New(cfg.Consul)
		testenv.Must(t, err)
		m.resolver, err = New(cfg, client, redact.New(), hclog.NewNullLogger())
		testenv.Must(t, err)
		m.resolver.vault.transport.Store(&http.Client{Transport: m})
		test(m)
		time.Sleep(trialTime) // synctest fails the test if anything is renewed after this
		synctest.Wait()
	})
}

func (m *modelVault) change(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

func (m *modelVault) logIn(token string, ttl time.Duration) {
	m.change(func() { m.tokens[token] = time.Now().Add(ttl) })
	testenv.Must(m.t, os.WriteFile(m.sink, []byte(token), 0o600))
}

func (m *modelVault) RoundTrip(r *http.Request) (*http.Response, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	w := httptest.NewRecorder()
	status, body := m.answer(r)
	w.WriteHeader(status)
	fmt.Fprint(w, body)
	response := w.Result()
	response.Request = r
	return response, nil
}

func (m *modelVault) answer(r *http.Request) (status int, body string) {
	var asked struct {
		LeaseID   string `json:"lease_id"`
		Increment int
	}
	if r.Body != nil {
		_ = json.NewDecoder(r.Body).Decode(&asked) // most have none
	}
	path, token, now := strings.TrimPrefix(r.URL.Path, "/v1/"), r.Header.Get("X-Vault-Token"), time.Now()
	m.requests[path]++
	switch {
	case m.down:
		return http.StatusServiceUnavailable, "{}"
	case !m.tokens[token].After(now):
		return http.StatusForbidden, "{}"
	case strings.HasPrefix(path, "sys/internal/ui/mounts/"):
		engine, _, _ := strings.Cut(strings.TrimPrefix(path, "sys/internal/ui/mounts/"), "/")
		return http.StatusOK, fmt.Sprintf(`{"data": {"type": %q, "path": "%[1]s/"}}`, engine)
	}
	switch path {
	case "auth/token/lookup-self":
		return http.StatusOK, fmt.Sprintf(`{"data": {"renewable": %t}}`, m.tokens[token].Sub(now) <= tokenTTL)
	case "auth/token/renew-self":
		m.tokens[token] = now.Add(tokenTTL)
		return http.StatusOK, `{"auth": {"lease_duration": 60}}`
	case "auth/token/create":
		m.tokens["made-token"] = now.Add(tokenTTL)
		return http.StatusOK, `{"auth": {"client_token": "made-token", "renewable": true, "lease_duration": 60}}`
	case "db/creds/device":
		m.leases = append(m.leases, &modelLease{token, now, now.Add(m.ttl)})
		return http.StatusOK, fmt.Sprintf(`{"lease_id": "%d", "lease_duration": %.0f, "renewable": %t, "data": {"user": "%[1]d"}}`, len(m.leases)-1, m.ttl.Seconds(), m.renewable)
	case "sys/leases/renew":
		l := m.lease(asked.LeaseID)
		if !m.renewable || !l.ends.After(now) {
			return http.StatusBadRequest, "{}"
		}
		term := min(seconds(asked.Increment), l.made.Add(m.maxTTL).Sub(now))
		l.ends = now.Add(term)
		return http.StatusOK, fmt.Sprintf(`{"lease_duration": %d}`, term/time.Second)
	case "sys/leases/revoke":
		m.lease(asked.LeaseID).ends = now
		return http.StatusOK, "{}"
	case "kv/device":
		if m.password == "" {
			return http.StatusNotFound, `{"errors": []}`
		}
		return http.StatusOK, fmt.Sprintf(`{"data": {"password": %q}}`, m.password)
	case "db/static-creds/device":
		return http.StatusOK, fmt.Sprintf(`{"data": {"password": %q, "ttl": %d}}`, m.password, 60-now.Second())
	case "pki/issue/absent":
		return http.StatusBadRequest, "{}"
	}
	return http.StatusOK, fmt.Sprintf(`{"data": {"serial": %d}}`, m.requests[path])
}

func (m *modelVault) lease(id string) *modelLease {
	i, _ := strconv.Atoi(id)
	return m.leases[i]
}

func (m *modelVault) wantValid(user string, want bool) {
	m.t.Helper()
	synctest.Wait()
	m.change(func() {
		l := m.lease(user)
		if valid := l.ends.After(time.Now()) && m.tokens[l.token].After(time.Now()); valid != want {
			m.t.Errorf("%s after it was made, lease %s is valid: %t", time.Since(l.made), user, valid)
		}
	})
}

func (m *modelVault) begin(text string) (result string, use *Use, err error) {
	resolved, use, err := m.resolver.Resolve(m.t.Context(), []config.Provider{{Name: "device", TaskEnv: map[string]string{"V": text}}})
	if err != nil {
		return "", use, err
	}
	return resolved[0].TaskEnv["V"], use, nil
}

// wantUser begins a run, which must get the lease of a user.
func (m *modelVault) wantUser(want string) *Use {
	m.t.Helper()
	user, use, err := m.begin(leasedUser)
	if user != want || err != nil {
		m.t.Errorf("a run got lease %q and %v; want lease %s", user, err, want)
	}
	return use
}

func (m *modelVault) wantRefusal(user string, want Refusal) {
	m.t.Helper()
	use := m.wantUser(user)
	defer use.Release()
	if got := use.Refused(); got != want {
		m.t.Errorf("the refusal of lease %s is %d; want %d", user, got, want)
	}
}

func TestALeaseAndItsTokenAreRenewedWhileAnyRunHoldsThem(t *testing.T) {
	withModel(t, role{30 * time.Second, 24 * time.Hour, true}, func(m *modelVault) {
		m.logIn("short-token", tokenTTL)
		first, second := m.wantUser("0"), m.wantUser("0")
		first.Release()
		first.Release()
		m.logIn("next-token", 1000*time.Hour)
		m.wantUser("1").Release()
		time.Sleep(time.Hour)

		m.change(func() { m.down = true })
		time.Sleep(15 * time.Second)
		m.change(func() { m.down = false })
		time.Sleep(time.Hour)
		m.wantValid("0", true)
		m.wantValid("1", false)

		second.Release()
		time.Sleep(m.ttl)
		m.wantValid("0", false)
	})
}

func TestATokenThatATemplateMakesIsRenewed(t *testing.T) {
	withModel(t, role{}, func(m *modelVault) {
		token, use, err := m.begin(`{{ (secret "auth/token/create" "ttl=1m").Auth.ClientToken }}`)
		testenv.Must(m.t, err)
		defer use.Release()
		time.Sleep(time.Hour)
		m.change(func() {
			if !m.tokens[token].After(time.Now()) {
				m.t.Error("it has ended")
			}
		})
	})
}

func TestARunGetsALeaseThatItCanOutlast(t *testing.T) {
	const minute, hour = time.Minute, time.Hour
	for _, c := range []struct {
		name       string
		role       role
		used, idle time.Duration
		reused     bool
	}{
		{"long, and not renewable", role{hour, hour, false}, minute, 25 * minute, true},
		{"past half of its term", role{hour, 24 * hour, true}, minute, 30 * minute, false},
		{"short, and not renewable", role{15 * minute, 15 * minute, false}, minute, 4 * minute, false},
		{"short, but as good as new", role{15 * minute, 15 * minute, false}, minute, 0, true},
		{"shorter than twice the last run", role{hour, hour, false}, 25 * minute, 0, false},
		{"far from its maximum", role{minute, 24 * hour, true}, hour, 5 * time.Second, true},
		{"near its maximum", role{minute, 10 * minute, true}, 5 * minute, 0, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			withModel(t, c.role, func(m *modelVault) {
				use := m.wantUser("0")
				time.Sleep(c.used)
				use.Release()
				time.Sleep(c.idle)
				m.wantUser(map[bool]string{true: "0", false: "1"}[c.reused]).Release()
				time.Sleep(m.ttl)
				m.wantValid("0", false) // to learn its maximum has not left it longer
			})
		})
	}
}

func TestAShortLeaseWillDoWhileVaultIsDown(t *testing.T) {
	withModel(t, role{10 * time.Minute, time.Hour, true}, func(m *modelVault) {
		m.wantUser("0").Release()
		time.Sleep(3 * time.Minute)
		m.change(func() { m.down = true })
		m.wantUser("0").Release()
	})
}

func TestRunsThatBeginTogetherShareALease(t *testing.T) {
	withModel(t, role{time.Hour, time.Hour, true}, func(m *modelVault) {
		var runs sync.WaitGroup
		for range 20 {
			runs.Go(func() { m.wantUser("0").Release() })
		}
		runs.Wait()
	})
}

func TestANewLeaseIsGivenTimeAndAnOldOneIsReplaced(t *testing.T) {
	for _, ttl := range []time.Duration{6 * time.Second, time.Hour} {
		withModel(t, role{ttl, 24 * time.Hour, true}, func(m *modelVault) {
			for _, pause := range []time.Duration{4, 8, 16} {
				m.wantRefusal("0", TooNew)
				time.Sleep(pause * time.Second)
			}
			m.wantRefusal("0", Wrong)
			m.wantRefusal("0", Wrong)
			time.Sleep(trialTime)
			m.wantValid("0", false)

			m.wantRefusal("1", TooNew)
			time.Sleep(10 * time.Second)
			late, lucky := m.wantUser("1"), m.wantUser("1")
			lucky.Worked()
			lucky.Release()
			if late.Refused() != TooNew {
				m.t.Error("a run that began before the lease worked has it replaced")
			}
			late.Release()

			time.Sleep(time.Second)
			m.wantRefusal("1", Replaced)
			m.wantRefusal("2", TooNew)
			m.wantValid("1", true) // something may have come to rely on it
		})
	}
}
