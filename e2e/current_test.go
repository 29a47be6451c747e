package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// behindCurrentConsul has the site reach its Consul as one is run today.
func (s *site) behindCurrentConsul() *testenv.CurrentConsul {
	certificate := testenv.NewCertificate(s.t, s.dir, "consul")
	current := testenv.StartCurrentConsul(s.t, s.consul.Address, certificate)
	s.address = "https://" + current.Address
	s.env = append(s.env, "CONSUL_CACERT="+certificate.CertFile, "CONSUL_NAMESPACE="+testenv.Namespace)
	s.write("conf/0-current.hcl", fmt.Sprintf("consul { partition = %q }", testenv.Partition))
	return current
}

func TestACurrentConsulHidesNothingUnnoticed(t *testing.T) {
	s := newSite(t, testenv.WithACLs, `acl { enable_key_list_policy = true }`)
	current := s.behindCurrentConsul()
	s.consul.Put("app/a", "1")
	s.configure(pool("web"), task("keys", "./echo", `condition "consul-kv" { path = "app/", recurse = true }`), `consul { token_file = "token" }`)
	policy := s.expect(0, s.lockstep("doctor", "-config-dir=conf", "-policy")).Stdout.String()
	token, setRules := s.consul.Token(policy)

	s.consul.Add("web", "a")
	d := s.start()
	contains(t, d.awaitError("web", failure.ConsulUnreachable).Error, "holds no token yet")
	s.write("token", token)
	s.awaitMembers("a")
	eventually(t, func() error { return differ(s.echoed("keys").KV, map[string]string{"app/a": "1"}) })

	setRules(strings.ReplaceAll(policy, "node_prefix", "agent_prefix"))
	s.consul.Add("web", "b")
	d.awaitHold("web", failure.InputsUntrusted)
	equal(t, "members", s.members(), []string{"a"})
	setRules(policy)
	s.awaitMembers("a", "b")

	current.RefuseColons.Store(true)
	contains(t, s.run(11, "task", "run", "web"), "1.21.5")
}
