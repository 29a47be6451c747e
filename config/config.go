// Package config turns configuration files into plain, defaulted and validated
// values. It reads what Consul-Terraform-Sync reads: HCL 2, HCL 1 and JSON.
package config

import (
	"net"
	"net/http"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Config is the merged result of every file and the environment.
type Config struct {
	ID               string // empty unless set; the daemon then generates one and keeps it
	LogLevel         string // TRACE, DEBUG, INFO, WARN or ERROR
	LogFormat        string // text or json
	BindAddress      string
	Port             int
	APITokenFile     string // of an admin
	APITokens        []APIToken
	AuditFile        string // empty for none
	WorkingDir       string // absolute
	MaxParallelTasks int    // 0: chosen from the CPU count
	ShutdownTimeout  time.Duration
	History          int

	Syslog           Syslog
	TLS              ServerTLS
	Consul           Consul
	Vault            Vault
	Driver           Driver
	Providers        []Provider
	ProviderLimits   []ProviderLimit // sorted by label
	Notify           []Notify
	Freezes          []Freeze
	HighAvailability *HighAvailability // nil for a single daemon

	Defaults Policy // what a task gets for each setting that it leaves out
	Tasks    []Task
	TaskSets []TaskSet

	Warnings []string // about older spellings and doubtful values, each with its place
	secrets  []string
}

// OnLoopback reports whether only this host can reach the API.
func (c *Config) OnLoopback() bool { return IsLoopback(c.BindAddress) }

// IsLoopback reports whether a host's name or address leads only to this host.
func IsLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// Authenticates reports whether the API asks its callers for a token or a certificate.
func (c *Config) Authenticates() bool {
	return c.APITokenFile != "" || len(c.APITokens) > 0 || c.TLS.Enabled && c.TLS.VerifyIncoming
}

// ServesOnlyStatus reports whether the API can't tell who its callers are, and so keeps them all to health, status and metrics.
func (c *Config) ServesOnlyStatus() bool { return !c.OnLoopback() && !c.Authenticates() }

// APIURL gives the address of this daemon's API, or of another member's, a scheme unless it has one.
func (c *Config) APIURL(address string) string {
	switch {
	case strings.Contains(address, "://"):
		return address
	case c.TLS.Enabled:
		return "https://" + address
	}
	return "http://" + address
}

// Task returns the task of some name among those in the files.
func (c *Config) Task(name string) (_ Task, found bool) {
	if i := slices.IndexFunc(c.Tasks, func(t Task) bool { return t.Name == name }); i >= 0 {
		return c.Tasks[i], true
	}
	return Task{}, false
}

func (c *Config) taskDir(name string) string { return filepath.Join(c.WorkingDir, name) }

// APIToken is a named bearer token.
type APIToken struct {
	Name string
	File string
	Role string // read, operate or admin
	// Labels confine it to the tasks that have them all.
	Labels map[string]string
}

// Syslog copies the log to the local syslog daemon.
type Syslog struct {
	Enabled  bool
	Facility string
	Name     string
}

// ServerTLS secures the HTTP API.
type ServerTLS struct {
	Enabled        bool
	Cert           string
	Key            string
	VerifyIncoming bool
	CACert         string
	CAPath         string
}

// ClientTLS secures connections to Consul or Vault.
type ClientTLS struct {
	Enabled    bool
	Verify     bool
	CACert     string
	CAPath     string
	Cert       string
	Key        string
	ServerName string
}

// Transport tunes an HTTP client.
type Transport struct {
	DialKeepAlive       time.Duration
	DialTimeout         time.Duration
	DisableKeepAlives   bool
	IdleConnTimeout     time.Duration
	MaxIdleConns        int
	MaxIdleConnsPerHost int
	TLSHandshakeTimeout time.Duration
}

// Tune gives an HTTP transport these settings.
func (t Transport) Tune(transport *http.Transport) {
	transport.DialContext = (&net.Dialer{Timeout: t.DialTimeout, KeepAlive: t.DialKeepAlive}).DialContext
	transport.DisableKeepAlives, transport.IdleConnTimeout, transport.TLSHandshakeTimeout = t.DisableKeepAlives, t.IdleConnTimeout, t.TLSHandshakeTimeout
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = t.MaxIdleConns, t.MaxIdleConnsPerHost
}

// Consul says how to reach a Consul agent.
type Consul struct {
	Address      string // host:port, or a URL with the scheme http, https or unix
	Token        string
	TokenFile    string // wins over Token, and is read again when it changes
	KVPath       string
	KVNamespace  string
	Partition    string
	Auth         Auth
	TLS          ClientTLS
	Transport    Transport
	Registration Registration
}

// OwnPath is the folder of keys in which Lockstep keeps its own records.
func (c Consul) OwnPath() string { return path.Join(strings.Trim(c.KVPath, "/"), "lockstep") }

// Auth is HTTP basic authentication.
type Auth struct {
	Enabled  bool
	Username string
	Password string
}

// Registration describes the daemon's own service in Consul.
type Registration struct {
	Enabled      bool
	ServiceName  string
	Address      string
	Namespace    string
	CheckEnabled bool
	CheckAddress string
}

// Vault says how to reach Vault, for provider templates.
type Vault struct {
	Enabled        bool
	Address        string
	Namespace      string
	Token          string
	RenewToken     bool
	UnwrapToken    bool
	AgentTokenFile string
	TLS            ClientTLS
	Transport      Transport
}

// Driver chooses the engine and where it keeps state.
type Driver struct {
	Binary            string
	Version           string
	Path              string // absolute
	Log               bool
	PersistLog        bool
	PluginTLS         bool
	Backend           Backend
	RequiredProviders map[string]RequiredProvider
	// WarmProviderMemory, in bytes, is for providers that are started ahead of their runs.
	WarmProviderMemory int64
}

// Notify is one destination for notifications.
type Notify struct {
	Kind   string // webhook or slack
	URL    string
	Events []string // of failed, recovered, held, drifted and restored; all by default
}

// HighAvailability makes the daemon a member of a cluster.
type HighAvailability struct {
	ClusterName string
	ParentPath  string
	Namespace   string
	SessionTTL  time.Duration
	Address     string // where other members reach this one's API; may be empty on loopback
}
