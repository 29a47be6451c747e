package api

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/audit"
	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// stranger has no account, and is neither root nor the user who runs the tests.
var stranger = localUser{uid: 1_987_654}

func requestFrom(t *testing.T, user localUser, method, path string) *http.Request {
	ctx := context.WithValue(t.Context(), localUserKey{}, func() localUser { return user })
	request := httptest.NewRequestWithContext(ctx, method, "http://localhost"+path, nil)
	request.RemoteAddr = "127.0.0.1:40000"
	return request
}

func TestOnLoopbackAnotherUserGetsWhatARemoteCallerGets(t *testing.T) {
	local, remote := newServer(t, "127.0.0.1"), newServer(t, "0.0.0.0")
	for _, route := range local.table() {
		for method := range route.methods {
			open := route.access == anyone || route.access == status
			for name, test := range map[string]struct {
				server *Server
				user   localUser
				want   bool
			}{
				"root":                    {local, localUser{uid: 0}, true},
				"the daemon's user":       {local, localUser{uid: os.Geteuid()}, true},
				"another user":            {local, stranger, open},
				"a user who is not found": {local, localUser{unknown: errors.New("the socket is closed")}, open},
				"root, beyond loopback":   {remote, localUser{uid: 0}, open},
			} {
				if got := reaches(test.server, route, requestFrom(t, test.user, method, "/")); got != test.want {
					t.Errorf("%s %s from %s: reached is %v", method, route.pattern, name, got)
				}
			}
		}
	}
}

func TestAnotherUserIsToldOfTokensAndNamedInTheAudit(t *testing.T) {
	s, answer := newServer(t, "127.0.0.1"), httptest.NewRecorder()
	request := requestFrom(t, stranger, "POST", "/v1/tasks")
	request.Header.Set(forwardedHeader, "ops (user root)")
	s.routes().ServeHTTP(answer, request)
	if text := answer.Body.String(); answer.Code != http.StatusForbidden || !strings.Contains(text, "api_token_file") || !strings.Contains(text, "LOCKSTEP_TOKEN") {
		t.Errorf("got %d %s", answer.Code, text)
	}
	acts, _, err := s.Audit.Search(t.Context(), audit.Query{Limit: 10}, func(act state.Act) (state.Act, bool) { return act, true })
	testenv.Must(t, err)
	if len(acts) != 1 || acts[0].Outcome != state.Forbidden || acts[0].By != "ops user root (user 1987654 at 127.0.0.1)" {
		t.Errorf("the audit has %+v", acts)
	}
}

func TestAMemberPassesOnNoMoreRightsThanItsCallerHas(t *testing.T) {
	s, cfg := newServer(t, "127.0.0.1"), &config.Config{HighAvailability: &config.HighAvailability{ClusterName: "test", SessionTTL: 10 * time.Second}}
	client, err := consul.New(config.Consul{Address: testenv.StartConsul(t).Address})
	testenv.Must(t, err)
	s.Cluster = cluster.New(client, cfg, "one", "127.0.0.1:1", s.Log)
	left := make(chan struct{})
	go func() {
		defer close(left)
		s.Cluster.Run(t.Context())
	}()
	t.Cleanup(func() { <-left })
	testenv.Eventually(t, func() error {
		if len(s.Cluster.Peers()) == 0 {
			return errors.New("the member has not joined")
		}
		return nil
	})

	own := localUser{uid: os.Geteuid()}
	for name, test := range map[string]struct {
		caller, sender localUser
		want           role
		fromMember     bool
	}{
		"the daemon's user":               {own, own, admin, true},
		"another user":                    {stranger, own, reader, true},
		"another user who learnt a proof": {own, stranger, reader, false},
	} {
		first, second := &call{Request: requestFrom(t, test.caller, "GET", "/")}, &call{Request: requestFrom(t, test.sender, "GET", "/")}
		s.identify(first)
		second.Request.Header = s.forwarding(first)
		s.identify(second)
		if second.role != test.want || (second.statusOnly == "") != (test.want == admin) || (second.caller == first.caller+" through one") != test.fromMember {
			t.Errorf("%s: the owner sees %q with the role %s, limited by %q", name, second.caller, second.role, second.statusOnly)
		}
	}
}
