//go:build full

package e2e

import (
	"testing"

	consulapi "github.com/hashicorp/consul/api"
)

func TestACutOffRunStopsBeforeItsLockCanPass(t *testing.T) {
	s := newSite(t)
	proxy := s.proxied()
	s.write("pool/slow.tf", `resource "terraform_data" "slow" {
  count = length(var.services) - 1
  provisioner "local-exec" { command = "trap '' INT; test -e done || sleep 600" }
}`)
	s.configure(pool("web", `lock { session_ttl = "10s" }`))
	d := s.inStep("a")
	s.consul.Add("web", "b")
	s.awaitMembers("a", "b")
	children := s.tree(d.Process)[1:]
	proxy.Cut()
	s.awaitGone(children)

	session, _, err := s.consul.Session().Create(nil, nil)
	must(t, err)
	taken, _, err := s.consul.KV().Acquire(&consulapi.KVPair{Key: lockKey("web"), Session: session, Flags: consulapi.LockFlagValue}, nil)
	must(t, err)
	equal(t, "a rival has the lock already", taken, false)

	s.write("sync-tasks/web/done", "")
	proxy.Restore()
	d.awaitRuns("web", 2)
	equal(t, "creates", s.device.Done("create"), 2)
}
