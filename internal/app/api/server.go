// Package api is Lockstep's HTTP interface: the server, its client, its OpenAPI
// description and the dashboard.
package api

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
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
	Metrics    http.Handler
	Redactor   *redact.Redactor
	Log        hclog.Logger

	ID, Version, Engine string
}

// Server serves the API.
type Server struct {
	Options
	listener net.Listener
	security atomic.Pointer[Security]
}

// Listen takes the API's port. Requests wait there until Serve.
func Listen(ctx context.Context, cfg *config.Config) (*Server, error) {
	security, err := LoadSecurity(cfg)
	if err != nil {
		return nil, err
	}
	s := &Server{}
	s.security.Store(security)
	if s.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(cfg.BindAddress, strconv.Itoa(cfg.Port))); err != nil {
		return nil, err
	}
	if cfg.TLS.Enabled {
		s.listener = tls.NewListener(s.listener, &tls.Config{
			GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return s.security.Load().serverTLS, nil },
		})
	}
	return s, nil
}

// Port is the port that was taken, which is chosen freely for port = 0.
func (s *Server) Port() int { return s.listener.Addr().(*net.TCPAddr).Port }

// Secure puts a new token and new certificates into force.
func (s *Server) Secure(security *Security) {
	s.Redactor.Add(security.token)
	s.security.Store(security)
}

// Serve answers requests until ctx ends. Options must be set by then.
func (s *Server) Serve(ctx context.Context) error {
	s.Secure(s.security.Load())
	requests, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	server := &http.Server{
		Handler:           s.routes(),
		BaseContext:       func(net.Listener) context.Context { return requests },
		ErrorLog:          s.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       30 * time.Second,
		WriteTimeout:      writeLimit, // lifted for requests that wait
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
	}
	served := make(chan error, 1)
	go func() { served <- server.Serve(s.listener) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}

	// Every run has ended by now. What is left, such as a preview, is called off.
	cancel()
	parting, stop := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer stop()
	if err := server.Shutdown(parting); errors.Is(err, context.DeadlineExceeded) {
		return server.Close()
	}
	return nil
}
