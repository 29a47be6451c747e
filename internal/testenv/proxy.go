package testenv

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"testing"
)

// Proxy stands between a client and its servers, and injects faults. Like a TCP
// balancer, it gives each new connection to the next server.
type Proxy struct {
	Address string
	server  *httptest.Server

	mu        sync.Mutex
	intercept func(http.ResponseWriter, *http.Request) (handled bool)
	modify    func(*http.Response)
	resumed   chan struct{} // nil unless stalled
}

type backendKey struct{}

// StartProxy starts a proxy to the given addresses.
func StartProxy(t testing.TB, backends ...string) *Proxy {
	t.Helper()
	p := &Proxy{}
	transport := &http.Transport{MaxIdleConnsPerHost: 16}
	forward := &httputil.ReverseProxy{
		Transport: transport, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", r.In.Context().Value(backendKey{}).(string)
		},
		ModifyResponse: func(resp *http.Response) error {
			p.wait(resp.Request.Context())
			p.mu.Lock()
			modify := p.modify
			p.mu.Unlock()
			if modify != nil {
				modify(resp)
			}
			return nil
		},
		// A server that is gone closes the connection, so the client's next gets another.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.wait(r.Context())
		p.mu.Lock()
		intercept := p.intercept
		p.mu.Unlock()
		if intercept == nil || !intercept(w, r) {
			forward.ServeHTTP(w, r)
		}
	}))
	var connections atomic.Int64
	p.server.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		return context.WithValue(ctx, backendKey{}, backends[int(connections.Add(1))%len(backends)])
	}
	p.server.Start()
	p.Address = p.server.Listener.Addr().String()
	t.Cleanup(func() {
		p.Restore()
		_ = p.server.Config.Close()
		transport.CloseIdleConnections()
	})
	return p
}

func (p *Proxy) wait(ctx context.Context) {
	p.mu.Lock()
	resumed := p.resumed
	p.mu.Unlock()
	if resumed != nil {
		select {
		case <-resumed:
		case <-ctx.Done():
		}
	}
}

// Intercept lets a function answer requests in the server's place.
func (p *Proxy) Intercept(intercept func(http.ResponseWriter, *http.Request) (handled bool)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.intercept = intercept
}

// Modify lets a function change each answer.
func (p *Proxy) Modify(modify func(*http.Response)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.modify = modify
}

// Stall holds every request and answer until Restore.
func (p *Proxy) Stall() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.resumed == nil {
		p.resumed = make(chan struct{})
	}
}

// Cut drops every connection, now and until Restore.
func (p *Proxy) Cut() {
	p.Intercept(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
	p.server.CloseClientConnections()
}

// Restore ends every fault.
func (p *Proxy) Restore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.resumed != nil {
		close(p.resumed)
	}
	p.intercept, p.modify, p.resumed = nil, nil, nil
}
