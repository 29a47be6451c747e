package testenv

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"
	"github.com/hashicorp/consul/api"
)

// RootToken may do anything on a Consul with ACLs.
const RootToken = "root-token-for-tests"

// WithACLs is configuration that denies whatever a token does not allow.
const WithACLs = `primary_datacenter = "dc1"
acl { enabled = true default_policy = "deny" tokens { master = "` + RootToken + `" agent = "` + RootToken + `" } }`

// Consul is one server.
type Consul struct {
	*api.Client
	*Process
	Address string // of its HTTP API
	Raft    string
	t       testing.TB
	args    []string
	serf    string
}

// StartConsul starts a server that keeps nothing on disk, with more configuration in HCL.
func StartConsul(t testing.TB, config ...string) *Consul {
	t.Helper()
	c := newConsul(t, []string{"-dev"}, config)
	c.Start()
	c.AwaitReady()
	return c
}

// StartCluster starts n servers that keep their data, as one cluster. Its leader comes last.
func StartCluster(t testing.TB, n int, config ...string) []*Consul {
	t.Helper()
	servers := make([]*Consul, n)
	for i := range servers {
		args := []string{"-server", fmt.Sprint("-bootstrap-expect=", n), "-data-dir=" + t.TempDir()}
		if i > 0 {
			args = append(args, "-retry-join="+servers[0].serf, "-retry-interval=200ms")
		}
		servers[i] = newConsul(t, args, append([]string{"performance { raft_multiplier = 2 }"}, config...))
		servers[i].Start()
	}
	for _, server := range servers {
		server.AwaitReady()
	}
	leader, err := servers[0].Status().Leader()
	Must(t, err)
	if i := slices.IndexFunc(servers, func(c *Consul) bool { return c.Raft == leader }); i >= 0 {
		servers[i], servers[n-1] = servers[n-1], servers[i]
	}
	return servers
}

var installedConsul struct {
	sync.Once
	version []byte
}

// consulVersion asks only once, since that takes a third of what a server costs in most tests.
func consulVersion(t testing.TB) string {
	program := Program(t, "consul")
	installedConsul.Do(func() {
		installedConsul.version, _ = exec.CommandContext(t.Context(), program, "version").Output() // a broken one fails to start, and says why
	})
	return string(installedConsul.version)
}

func newConsul(t testing.TB, args, config []string) *Consul {
	t.Helper()
	httpPort, raft, serf := Port(t), Port(t), Port(t)
	c := &Consul{t: t, Address: Address(httpPort), Raft: Address(raft), serf: Address(serf)}
	c.args = append([]string{"agent", "-bind=127.0.0.1", "-log-level=err", fmt.Sprint("-node=server-", raft), "-disable-host-node-id"}, args...)
	ports := fmt.Sprintf("ports { http = %d server = %d serf_lan = %d serf_wan = -1 dns = -1 grpc = -1 }", httpPort, raft, serf)
	if !strings.Contains(consulVersion(t), "v1.7.") {
		config = append(config, "ports { grpc_tls = -1 }", "peering { enabled = false }")
	}
	for _, hcl := range append([]string{ports, "disable_update_check = true", "connect { enabled = false }"}, config...) {
		c.args = append(c.args, "-hcl="+hcl)
	}
	var err error
	c.Client, err = api.NewClient(&api.Config{Address: c.Address, Token: RootToken})
	Must(t, err)
	return c
}

// Start starts the server, again after Kill. One from StartConsul has then lost its data.
func (c *Consul) Start() {
	c.t.Helper()
	cmd := exec.Command(Program(c.t, "consul"), c.args...) //nolint:noctx // Start ends it
	cmd.Env = append(os.Environ(), Thrift...)
	c.Process = Start(c.t, cmd)
}

// Wipe restarts the server with no data.
func (c *Consul) Wipe() {
	c.t.Helper()
	c.Kill()
	for _, arg := range c.args {
		if dir, keeps := strings.CutPrefix(arg, "-data-dir="); keeps {
			Must(c.t, os.RemoveAll(dir))
		}
	}
	c.Start()
	c.AwaitReady()
}

// BackUp saves a snapshot.
func (c *Consul) BackUp() (restore func()) {
	snapshot, _, err := c.Snapshot().Save(nil)
	Must(c.t, err)
	saved, err := io.ReadAll(snapshot)
	Must(c.t, errors.Join(err, snapshot.Close()))
	return func() { Must(c.t, c.Snapshot().Restore(nil, bytes.NewReader(saved))) }
}

// AwaitReady waits until the server has a leader and can make sessions.
func (c *Consul) AwaitReady() {
	c.t.Helper()
	Eventually(c.t, func() error {
		if c.Exited() {
			c.t.Fatal("Consul has exited")
		}
		id, _, err := c.Session().Create(nil, nil)
		if err == nil {
			_, err = c.Session().Destroy(id, nil)
		}
		return err
	})
}

// Instance is a service instance on an external node.
type Instance struct {
	Service, ID, Node, Address, Status string
	Port                               int
	Tags                               []string
	Meta                               map[string]string
}

// Register registers or updates an instance. Only Service and ID are needed;
// with a Status it gets a health check.
func (c *Consul) Register(i Instance) {
	c.t.Helper()
	Must(c.t, c.TryRegister(i))
}

// TryRegister is Register for a Consul that may be down.
func (c *Consul) TryRegister(i Instance) error {
	body := map[string]any{
		"Node": cmp.Or(i.Node, "node"), "Address": "10.0.0.1",
		"Service": map[string]any{"ID": i.ID, "Service": i.Service, "Address": i.Address, "Port": i.Port, "Tags": i.Tags, "Meta": i.Meta},
	}
	if i.Status != "" {
		// The library's own type has fields that Consul 1.7 refuses.
		body["Check"] = map[string]any{"CheckID": "check:" + i.ID, "Name": "check", "ServiceID": i.ID, "Status": i.Status}
	}
	return c.put("/v1/catalog/register", body)
}

// Add registers plain instances of a service, by ID.
func (c *Consul) Add(service string, ids ...string) {
	c.t.Helper()
	for _, id := range ids {
		c.Register(Instance{Service: service, ID: id, Port: 80})
	}
}

// Remove deregisters instances from the default node.
func (c *Consul) Remove(ids ...string) {
	c.t.Helper()
	for _, id := range ids {
		Must(c.t, c.put("/v1/catalog/deregister", map[string]string{"Node": "node", "ServiceID": id}))
	}
}

// Write sends a body to a path that has no method here.
func (c *Consul) Write(path string, body any) {
	c.t.Helper()
	Must(c.t, c.put(path, body))
}

// Intend lets one service reach another.
func (c *Consul) Intend(source, destination string) {
	c.t.Helper()
	intention := &api.Intention{SourceName: source, DestinationName: destination, SourceType: api.IntentionSourceConsul, Action: api.IntentionActionAllow}
	_, _, err := c.Connect().IntentionCreate(intention, nil) //nolint:staticcheck // Consul 1.7 has no other way
	Must(c.t, err)
}

// DropIntentions deletes them all.
func (c *Consul) DropIntentions() {
	c.t.Helper()
	intentions, _, err := c.Connect().Intentions(nil)
	Must(c.t, err)
	for _, intention := range intentions {
		_, err := c.Connect().IntentionDelete(intention.ID, nil) //nolint:staticcheck // likewise
		Must(c.t, err)
	}
}

func (c *Consul) put(path string, body any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(c.t.Context(), http.MethodPut, "http://"+c.Address+path, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	req.Header.Set("X-Consul-Token", RootToken)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if answer, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusOK {
		return errors.New(resp.Status + ": " + strings.TrimSpace(string(answer)))
	}
	return nil
}

// Put sets a key.
func (c *Consul) Put(key, value string) {
	c.t.Helper()
	_, err := c.KV().Put(&api.KVPair{Key: key, Value: []byte(value)}, nil)
	Must(c.t, err)
}

// Get returns a key, or nil.
func (c *Consul) Get(key string) *api.KVPair {
	c.t.Helper()
	pair, _, err := c.KV().Get(key, nil)
	Must(c.t, err)
	return pair
}

// Delete deletes a key.
func (c *Consul) Delete(key string) {
	c.t.Helper()
	_, err := c.KV().Delete(key, nil)
	Must(c.t, err)
}

// Token makes a token with a policy of its own, and a function that changes its rules.
func (c *Consul) Token(rules string) (secret string, setRules func(string)) {
	c.t.Helper()
	policy := &api.ACLPolicy{Name: "policy-" + uuid.NewString(), Rules: rules}
	Eventually(c.t, func() error { // a new server leaves its legacy ACL mode late
		created, _, err := c.ACL().PolicyCreate(policy, nil)
		if err == nil {
			policy = created
		}
		return err
	})
	token, _, err := c.ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	Must(c.t, err)
	return token.SecretID, func(rules string) {
		c.t.Helper()
		policy.Rules = rules
		_, _, err := c.ACL().PolicyUpdate(policy, nil)
		Must(c.t, err)
	}
}
