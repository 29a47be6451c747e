// Package consul connects to a Consul agent exactly as the configuration says,
// explains its errors, and notices when one address leads to several clusters.
package consul

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

const (
	// BlockFor is the longest wait of any blocking query. With the sixteenth that
	// Consul adds, it fits under a proxy's timeout of 30 s.
	BlockFor = 25 * time.Second
	// BlockLimit is when a blocking query that has had no answer is given up.
	BlockLimit = BlockFor + BlockFor/16 + 5*time.Second
	// MaxTxnOps is the number of operations that every Consul allows in a transaction.
	MaxTxnOps = 64
)

// Client is Consul's own client over Lockstep's transport. Requests have no
// deadline of their own: callers give one through the context.
type Client struct {
	*api.Client

	cfg       config.Consul
	endpoint  endpoint
	base      string // of every request's URL
	transport *transport
	split     *splitDetector
}

// New prepares a client. It reads the files that cfg names, and sends nothing.
func New(cfg config.Consul) (*Client, error) {
	endpoint, err := parseEndpoint(cfg.Address, cfg.TLS.Enabled)
	if err != nil {
		return nil, err
	}
	transport, err := newTransport(cfg, endpoint)
	if err != nil {
		return nil, err
	}
	address := endpoint.String()
	if endpoint.scheme == "unix" {
		// Told of the socket, api.NewClient would discard our HTTP client.
		address = "http://localhost"
	}
	client, err := api.NewClient(&api.Config{
		Address:   address,
		Scheme:    "http",
		Token:     tokenPlaceholder,
		Partition: cfg.Partition,
		HttpClient: &http.Client{
			Transport: transport,
			// Following one would turn a PUT into a GET, and take the token along.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	})
	if err != nil {
		return nil, fmt.Errorf("consul.address: %w", err)
	}
	c := &Client{Client: client, cfg: cfg, endpoint: endpoint, base: address, transport: transport}
	c.split = newSplitDetector(client, endpoint.String())
	return c, nil
}

// Address is the agent's address as a URL, for messages.
func (c *Client) Address() string { return c.endpoint.String() }

// OwnPath is the folder of keys that is Lockstep's, and so one that its token may list.
func (c *Client) OwnPath() string { return c.cfg.OwnPath() }

// Token returns the token that the next request will carry.
func (c *Client) Token() string {
	token, _ := c.transport.token.current() // a request says why there is none
	return token
}

// Close drops the idle connections.
func (c *Client) Close() { c.transport.pools.Load().kept.CloseIdleConnections() }

// ReloadTLS reads the TLS files again. New requests use them once use is called.
func (c *Client) ReloadTLS() (use func(), err error) {
	next, err := newPools(c.cfg, c.endpoint)
	return func() { c.transport.pools.Swap(next).kept.CloseIdleConnections() }, err
}

// namespace is the one that a request is in. The library adds the environment's
// to a URL, but not to what a body names.
func namespace(options *api.QueryOptions) string {
	return cmp.Or(options.Namespace, os.Getenv(api.HTTPNamespaceEnvName))
}

// Transact runs a transaction on keys. Consul takes each operation's namespace
// and partition from that operation alone, so they are put there.
func (c *Client) Transact(operations []*api.KVTxnOp, options *api.QueryOptions) (done bool, reply *api.TxnResponse, err error) {
	send := func(partition string) {
		txn := make(api.TxnOps, len(operations))
		for i, operation := range operations {
			placed := *operation
			placed.Namespace, placed.Partition = namespace(options), partition
			txn[i] = &api.TxnOp{KV: &placed}
		}
		done, reply, _, err = c.Txn().Txn(txn, options)
	}
	send(c.cfg.Partition)
	// A Consul from before partitions ignores one in a URL, and refuses one here.
	if err != nil && strings.Contains(err.Error(), `unknown field "Partition"`) {
		send("")
	}
	return done, reply, err
}

// Env returns the variables that make Terraform reach Consul as this client
// does. Unused ones are present and empty, to override inherited values.
func (c *Client) Env() []string {
	auth := ""
	if c.cfg.Auth.Enabled {
		auth = c.cfg.Auth.Username + ":" + c.cfg.Auth.Password
	}
	secure := c.endpoint.scheme == "https"
	tls := config.ClientTLS{Verify: true}
	if secure {
		tls = effectiveTLS(c.cfg.TLS)
	}
	return []string{
		api.HTTPAddrEnvName + "=" + strings.TrimPrefix(c.endpoint.String(), "http://"),
		api.HTTPTokenEnvName + "=" + c.Token(),
		api.HTTPTokenFileEnvName + "=",
		api.HTTPAuthEnvName + "=" + auth,
		api.HTTPSSLEnvName + "=" + strconv.FormatBool(secure),
		api.HTTPSSLVerifyEnvName + "=" + strconv.FormatBool(tls.Verify),
		api.HTTPPartitionEnvName + "=" + c.cfg.Partition,
		api.HTTPCAFile + "=" + tls.CACert,
		api.HTTPCAPath + "=" + tls.CAPath,
		api.HTTPClientCert + "=" + tls.Cert,
		api.HTTPClientKey + "=" + tls.Key,
		api.HTTPTLSServerName + "=" + tls.ServerName,
	}
}

// AwaitLeader returns once Consul has a leader. If ctx ends first, it returns
// the last failure.
func (c *Client) AwaitLeader(ctx context.Context) error {
	var last error
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := c.CheckLeader(ctx, 10*time.Second)
		if err == nil {
			return nil
		}
		// A request that ctx cut short says less than the one before it.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if !wait.Sleep(ctx, pause) {
			return last
		}
	}
}

// CheckLeader asks once whether Consul has a leader.
func (c *Client) CheckLeader(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	leader, err := c.Status().LeaderWithQueryOptions(new(api.QueryOptions).WithContext(ctx))
	if err != nil {
		return Explain(err, "asking "+c.Address()+" for its leader", "")
	}
	if leader == "" {
		return failure.New(failure.ConsulNoLeader, "Consul at %s has no leader", c.Address()).
			With("/v1/status/leader is empty")
	}
	return nil
}
