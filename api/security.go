package api

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/config"
)

// access is how much a route exposes.
type access int

const (
	anyone access = iota // health: Consul's check has neither a token nor a certificate
	static               // files that are the same in every installation
	status               // the status of tasks
	full                 // their variables, their output, and the running of code
)

// Security is who may call the API, and how members call each other.
type Security struct {
	cfg       *config.Config
	tokens    []token
	serverTLS *tls.Config
	peerReads *http.Transport // gives up soon: a read has the store to fall back on
	peerCalls *http.Transport
}

// LoadSecurity reads the tokens and the certificates that cfg names.
func LoadSecurity(cfg *config.Config) (*Security, error) {
	tokens, err := loadTokens(cfg)
	if err != nil {
		return nil, err
	}
	s := &Security{cfg: cfg, tokens: tokens}
	s.peerCalls = &http.Transport{DialContext: (&net.Dialer{Timeout: peerTimeout}).DialContext, TLSHandshakeTimeout: peerTimeout, IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 64}
	if cfg.TLS.Enabled {
		if err := s.loadTLS(cfg.TLS); err != nil {
			return nil, fmt.Errorf("tls: %w", err)
		}
	}
	s.peerReads = s.peerCalls.Clone()
	s.peerReads.ResponseHeaderTimeout = peerTimeout
	return s, nil
}

func (s *Security) loadTLS(cfg config.ServerTLS) error {
	certificate, err := config.LoadKeyPair(cfg.Cert, cfg.Key)
	if err != nil {
		return err
	}
	authorities, err := config.LoadAuthorities(cfg.CACert, cfg.CAPath)
	if err != nil {
		return err
	}
	s.serverTLS = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	if cfg.VerifyIncoming {
		// admit insists on one, for every route but health.
		s.serverTLS.ClientAuth, s.serverTLS.ClientCAs = tls.VerifyClientCertIfGiven, authorities
	}

	// Members that share one self-signed certificate trust each other by it.
	roots, err := x509.SystemCertPool()
	if authorities != nil {
		roots = authorities.Clone()
	} else if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AddCert(certificate.Leaf)
	s.peerCalls.TLSClientConfig = &tls.Config{Certificates: []tls.Certificate{certificate}, RootCAs: roots, MinVersion: tls.VersionTLS12}
	return nil
}

var sameOrigin http.CrossOriginProtection

// admit decides whether a request may go on.
func (s *Security) admit(c *call, needed access, least role) error {
	switch {
	case needed == anyone:
		return nil
	case s.cfg.OnLoopback() && !s.ownHost(c.Host):
		// A web page can point a name of its own at 127.0.0.1.
		return statusError{http.StatusForbidden, "on loopback, the Host header must be localhost or a loopback address"}
	case c.statusOnly != "" && needed != status:
		return statusError{http.StatusForbidden, c.statusOnly}
	case s.serverTLS != nil && s.cfg.TLS.VerifyIncoming && (c.TLS == nil || len(c.TLS.VerifiedChains) == 0):
		return statusError{http.StatusUnauthorized, "a client certificate is required"}
	case needed != static && c.role == noRole:
		c.setHeader("WWW-Authenticate", "Bearer")
		return statusError{http.StatusUnauthorized, "a valid bearer token is required; commands read it from LOCKSTEP_TOKEN"}
	case needed != static && c.role < least:
		return statusError{http.StatusForbidden, fmt.Sprintf("this needs the role %s, and the token has the role %s", least, c.role)}
	case sameOrigin.Check(c.Request) != nil:
		return statusError{http.StatusForbidden, "a page from another origin may not make changes"}
	}
	return nil
}

func (s *Security) ownHost(header string) bool {
	host := hostOf(header)
	if ha := s.cfg.HighAvailability; ha != nil && ha.Address != "" && host == hostOf(ha.Address) {
		return true
	}
	return config.IsLoopback(host)
}

func hostOf(address string) string {
	if _, rest, isURL := strings.Cut(address, "://"); isURL {
		address = rest
	}
	if host, _, err := net.SplitHostPort(address); err == nil {
		address = host
	}
	return strings.ToLower(strings.Trim(address, "[]"))
}
