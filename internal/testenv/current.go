package testenv

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// Where a CurrentConsul has its keys.
const (
	Partition = "edge"
	Namespace = "ops"
)

const (
	connectionsPerClient = 200
	balancerTimeout      = 30 * time.Second
)

// CurrentConsul makes the only Consul that the tests have look like one as it is
// run today: behind a balancer with HTTP/2 in front, HTTP/1.1 behind and a timeout,
// in an admin partition, and with health served by streaming. It fails the test
// for any request that such a Consul would time out or misplace.
type CurrentConsul struct {
	Address string
	// RefuseColons has keys checked as Consul 1.21.5 does. LimitRate refuses every read of health.
	RefuseColons, LimitRate atomic.Bool

	t           testing.TB
	certificate atomic.Pointer[tls.Certificate]
	server      *httptest.Server
	forward     http.Handler
	connections atomic.Int64
}

// StartCurrentConsul stands before a Consul, with a certificate.
func StartCurrentConsul(t testing.TB, backend string, certificate Certificate) *CurrentConsul {
	t.Helper()
	c := &CurrentConsul{t: t}
	transport := &http.Transport{MaxIdleConnsPerHost: 16}
	c.forward = &httputil.ReverseProxy{
		Transport: transport, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			query := r.Out.URL.Query()
			query.Del("ns")
			query.Del("partition")
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "http", backend, query.Encode()
		},
		ModifyResponse: func(resp *http.Response) error {
			if url := resp.Request.URL; strings.HasPrefix(url.Path, "/v1/health/service/") && url.Query().Has("index") {
				resp.Header.Del("X-Consul-Results-Filtered-By-ACLs")
			}
			return nil
		},
	}
	c.certificate.Store(&certificate.Pair)
	c.server = httptest.NewUnstartedServer(c)
	c.server.EnableHTTP2, c.server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	c.server.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return &tls.Config{Certificates: []tls.Certificate{*c.certificate.Load()}, NextProtos: []string{"h2", "http/1.1"}}, nil
	}}
	c.server.StartTLS()
	c.Address = c.server.Listener.Addr().String()
	t.Cleanup(func() {
		_ = c.server.Config.Close()
		transport.CloseIdleConnections()
	})
	return c
}

// Rotate changes the certificate, and drops the connections that were made with the old one.
func (c *CurrentConsul) Rotate(certificate Certificate) {
	c.certificate.Store(&certificate.Pair)
	c.server.CloseClientConnections()
}

func (c *CurrentConsul) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	defer c.connections.Add(-1)
	wait, _ := time.ParseDuration(r.URL.Query().Get("wait"))
	isTerraform := wait == 0 && strings.HasSuffix(r.URL.Path, "/.lock") // a person's own, which watches its lock
	if r.URL.Query().Has("index") && !isTerraform && (wait == 0 || wait+wait/16 >= balancerTimeout) {
		c.t.Errorf("%s would outlast the balancer's timeout", r.URL)
	}
	switch path := r.URL.Path; {
	case c.connections.Add(1) > connectionsPerClient:
		http.Error(w, "Your IP is issuing too many concurrent connections, please rate limit your calls", http.StatusTooManyRequests)
	case c.LimitRate.Load() && strings.HasPrefix(path, "/v1/health/"):
		http.Error(w, "rate limit exceeded, try again later or against a different server", http.StatusTooManyRequests)
	case c.RefuseColons.Load() && strings.HasPrefix(path, "/v1/kv/") && strings.Contains(path, ":"):
		http.Error(w, `invalid key name, keys should respect the "^[a-zA-Z0-9,_./\-?&=]+$" format`, http.StatusBadRequest)
	case path == "/v1/txn" || path == "/v1/internal/acl/authorize":
		c.checkBody(r)
		fallthrough
	default:
		c.forward.ServeHTTP(w, r)
	}
}

// checkBody requires each operation or question to say where it is, and takes that out.
func (c *CurrentConsul) checkBody(r *http.Request) {
	var items []map[string]any
	decoder := json.NewDecoder(r.Body)
	decoder.UseNumber()
	if err := decoder.Decode(&items); err != nil {
		c.t.Errorf("%s: %v", r.URL, err)
	}
	for _, item := range items {
		if operation, isTxn := item["KV"].(map[string]any); isTxn {
			item = operation
		}
		// Terraform writes a state in a transaction of one operation, which is not Lockstep's to place.
		isTerraform := len(items) == 1 && (item["Verb"] == "cas" || item["Verb"] == "set") && strings.Contains(fmt.Sprint(item["Key"]), "-env:")
		if !isTerraform && (item["Partition"] != Partition || item["Namespace"] != Namespace) {
			c.t.Errorf("%s: %v is not in partition %s and namespace %s", r.URL.Path, item, Partition, Namespace)
		}
		delete(item, "Partition")
		delete(item, "Namespace")
	}
	body, _ := json.Marshal(items) // it came from JSON
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
}
