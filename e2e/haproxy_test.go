//go:build full

package e2e

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// haproxy is a running examples/haproxy.
type haproxy struct {
	*site
	url         string
	stopTraffic func()
}

func (s *site) startHAProxy() *haproxy {
	s.useExample("haproxy")
	s.publishReal("local", "2.9.0")
	testenv.Program(s.t, "socat")
	front := testenv.Address(testenv.Port(s.t))
	s.write("haproxy.cfg", strings.Replace(s.read("haproxy.cfg"), "127.0.0.1:8080", front, 1))
	master := s.spawn(s.command(testenv.Program(s.t, "haproxy"), "-W", "-S", "unix@master.sock", "-f", "haproxy.cfg", "-f", "backend.cfg"))
	s.awaitOutput(master, "Loading success")
	return &haproxy{site: s, url: "http://" + front}
}

// startRefusingHAProxy also starts Lockstep. No backend is loaded that has a line of the file "refused" in it.
func (s *site) startRefusingHAProxy() *haproxy {
	lb := s.startHAProxy()
	s.write("refused", "")
	s.write("reload-unless-refused", `#!/bin/sh
cd ../..
if grep -F -f refused backend.cfg >>refusals; then
  echo "503 service unavailable" >&2
  exit 1
fi
exec ./reload
`)
	s.write("conf/example.hcl", strings.Replace(s.read("lockstep.hcl"), `"./reload"`, `"./reload-unless-refused"`, 1))
	s.write("conf/retry.hcl", `retry { max = "5s" }`)
	s.start()
	return lb
}

// refuseDuring begins a deploy. The device refuses every change for a minute. Then it takes the new
// instances, but for a while keeps the old ones, longer than their drain would last.
func (lb *haproxy) refuseDuring(beginDeploy func()) {
	refuse := func(text string) {
		lb.write("refused.next", text)
		lb.expect(0, lb.command("mv", "refused.next", "refused"))
	}
	outage := func(text string, span time.Duration) {
		eventually(lb.t, func() error {
			return holds(strings.Contains(lb.read("refusals"), text), "no %q has been refused", text)
		})
		time.Sleep(span) // nothing is waited for: this is how long the fault lasts
	}
	const anyServer, drainingServer = "server", "weight 0"
	refuse(anyServer)
	beginDeploy()
	outage(anyServer, time.Minute)
	refuse(drainingServer)
	outage(drainingServer, 10*time.Second)
	refuse("")
}

func (lb *haproxy) request(want string) error {
	answer, err := fetch(lb.t, lb.url)
	return cmp.Or(err, holds(strings.HasPrefix(answer, want), "the answer is %q", answer))
}

// sendTraffic waits for a first answer. From then until stopTraffic, any request that fails fails the test.
func (lb *haproxy) sendTraffic() {
	eventually(lb.t, func() error { return lb.request("served by") })
	ctx, cancel := context.WithCancel(lb.t.Context())
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			for wait.Sleep(ctx, 40*time.Millisecond) {
				if err := lb.request("served by"); err != nil {
					lb.t.Errorf("a request has failed: %v", err)
					return
				}
			}
		})
	}
	lb.stopTraffic = func() {
		cancel()
		clients.Wait()
	}
}

func (lb *haproxy) servesOnly(version string) {
	lb.t.Helper()
	equal(lb.t, "servers", strings.Count(lb.read("backend.cfg"), "server"), 2)
	for range 10 {
		must(lb.t, lb.request("served by "+version))
	}
}
