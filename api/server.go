// Package api is Lockstep's HTTP interface: the server, its client, its OpenAPI
// description and the dashboard.
package api

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/audit"
	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
)

// Options are what a Server is made from.
type Options struct {
	Controller *controller.Controller
	Cluster    *cluster.Member // nil for a single daemon
	Health     func() *failure.Error
	Reload     func(context.Context) (needRestart []string, err error)
	Metrics    func(shown func(task string) bool) http.Handler // of all, for nil
	Audit      *audit.Log
	Redactor   *redact.Redactor
	Log        hclog.Logger

	ID, Version, Engine string
}

// Server serves the API.
type Server struct {
	Options
	listener       net.Listener
	security       atomic.Pointer[Security]
	http           *http.Server
	cancelRequests context.CancelFunc
	userNames      sync.Map                      // by uid
	confirmed      *lru.Cache[string, time.Time] // see confirmationOf
}

// NewServer returns a server for a TCP listener. Requests wait there until Serve.
func NewServer(listener net.Listener, cfg *config.Config) (*Server, error) {
	security, err := LoadSecurity(cfg)
	if err != nil {
		return nil, err
	}
	requests, cancel := context.WithCancel(context.Background())
	s := &Server{listener: listener, cancelRequests: cancel, http: &http.Server{
		BaseContext:       func(net.Listener) context.Context { return requests },
		ConnContext:       withLocalUser,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       30 * time.Second,
		WriteTimeout:      writeTimeout, // lifted for requests that wait
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
	}}
	s.confirmed, _ = lru.New[string, time.Time](maxConfirmations) // it fails only for a size below 1
	s.security.Store(security)
	if cfg.TLS.Enabled {
		s.listener = tls.NewListener(s.listener, &tls.Config{
			GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return s.security.Load().serverTLS, nil },
		})
	}
	return s, nil
}

// Port is the port that was taken, which is chosen freely for port = 0.
func (s *Server) Port() int { return s.listener.Addr().(*net.TCPAddr).Port }

// Secure puts new tokens and new certificates into force.
func (s *Server) Secure(security *Security) {
	security.mask(s.Redactor)
	s.security.Store(security)
}

// Serve accepts connections until Close, and returns an error if the listener
// fails before that. Those that it has accepted are answered until Close either
// way. Options must be set first.
func (s *Server) Serve() error {
	s.security.Load().mask(s.Redactor)
	s.http.Handler = s.routes()
	s.http.ErrorLog = s.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug})
	if err := s.http.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Close cancels the requests that are still open, such as previews, and gives
// them a second to answer.
func (s *Server) Close() {
	s.cancelRequests()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := s.http.Shutdown(ctx); err != nil {
		_ = s.http.Close() // nothing more can be done for them
	}
}
