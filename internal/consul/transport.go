package consul

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/config"
)

const (
	tokenHeader = "X-Consul-Token" //nolint:gosec // the name of a header
	// tokenPlaceholder stands in api.Config.Token, which the library would
	// otherwise fill from the environment. It never leaves the process.
	tokenPlaceholder = "lockstep-placeholder"
)

type newConnectionsKey struct{}

// WithNewConnections returns a context whose requests each use a new connection. That gets
// round a connection that has silently died, and lets a balancer choose again.
func WithNewConnections(ctx context.Context) context.Context {
	return context.WithValue(ctx, newConnectionsKey{}, true)
}

// transport adds credentials to a request and chooses its connection pool.
type transport struct {
	token *tokenSource
	auth  config.Auth
	pools atomic.Pointer[pools]
}

// pools have no cap, which would queue renewals behind blocking queries.
type pools struct{ kept, fresh *http.Transport }

func newTransport(cfg config.Consul, to endpoint) (*transport, error) {
	p, err := newPools(cfg, to)
	if err != nil {
		return nil, err
	}
	t := &transport{token: &tokenSource{file: cfg.TokenFile, fixed: cfg.Token}, auth: cfg.Auth}
	t.pools.Store(p)
	return t, nil
}

func newPools(cfg config.Consul, to endpoint) (_ *pools, err error) {
	base := &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		ForceAttemptHTTP2: true,
		// Every query shares an HTTP/2 connection, so a dead one must be found.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 10 * time.Second, PingTimeout: 15 * time.Second},
	}
	cfg.Transport.Tune(base)
	switch to.scheme {
	case "unix":
		dial := base.DialContext
		base.Proxy = nil
		base.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dial(ctx, "unix", to.place)
		}
	case "https":
		if base.TLSClientConfig, err = clientTLS(effectiveTLS(cfg.TLS)); err != nil {
			return nil, fmt.Errorf("consul.tls: %w", err)
		}
	}

	fresh := base.Clone()
	fresh.DisableKeepAlives = true
	return &pools{kept: base, fresh: fresh}, nil
}

// effectiveTLS verifies an https address that came with no TLS settings, whose
// Verify is false only because nobody set it.
func effectiveTLS(cfg config.ClientTLS) config.ClientTLS {
	cfg.Verify = cfg.Verify || !cfg.Enabled
	return cfg
}

func clientTLS(cfg config.ClientTLS) (*tls.Config, error) {
	result, err := api.SetupTLSConfig(&api.TLSConfig{Address: cfg.ServerName, InsecureSkipVerify: !cfg.Verify})
	if err != nil {
		return nil, err
	}
	if err := cfg.LoadInto(result); err != nil {
		return nil, err
	}
	if loaded := result.GetClientCertificate; loaded != nil {
		// A daemon outlives its certificate, so each handshake reads the files.
		result.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if renewed, err := config.LoadKeyPair(cfg.Cert, cfg.Key); err == nil {
				return &renewed, nil
			}
			return loaded(request)
		}
	}
	return result, nil
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	if req.Header.Get(tokenHeader) == tokenPlaceholder {
		req.Header.Del(tokenHeader)
		token, err := t.token.current()
		if err != nil {
			return nil, err
		}
		if token != "" {
			req.Header.Set(tokenHeader, token)
		}
	}
	if t.auth.Enabled {
		req.SetBasicAuth(t.auth.Username, t.auth.Password)
	}
	if req.Context().Value(newConnectionsKey{}) != nil {
		return t.pools.Load().fresh.RoundTrip(req)
	}
	return t.pools.Load().kept.RoundTrip(req)
}
