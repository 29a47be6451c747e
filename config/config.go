// Package config turns configuration files into plain, defaulted and validated
// values. It reads what Consul-Terraform-Sync reads: HCL 2, HCL 1 and JSON.
package config

import (
	"net"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/zclconf/go-cty/cty"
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
func (c *Config) OnLoopback() bool {
	return c.BindAddress == "localhost" || net.ParseIP(c.BindAddress).IsLoopback()
}

// Authenticates reports whether the API asks its callers for a token or a certificate.
func (c *Config) Authenticates() bool {
	return c.APITokenFile != "" || len(c.APITokens) > 0 || c.TLS.Enabled && c.TLS.VerifyIncoming
}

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

// ProvidersOf returns the providers that a task uses. One with no block of its
// own has no arguments.
func (c *Config) ProvidersOf(t Task) []Provider {
	var providers []Provider
	for _, id := range t.Providers {
		p := Provider{Name: id}
		if block, found := c.providerBlock(id); found {
			p = block
		}
		p.Place, p.Required, p.Limits = "", c.Driver.RequiredProviders[p.Name], c.limitsOf(p)
		providers = append(providers, p)
	}
	return providers
}

// providerBlock finds the block that a task refers to. A bare name whose blocks
// all have an alias means the first of them, as in CTS.
func (c *Config) providerBlock(id string) (Provider, bool) {
	i := slices.IndexFunc(c.Providers, func(p Provider) bool { return p.ID() == id })
	if i < 0 {
		i = slices.IndexFunc(c.Providers, func(p Provider) bool { return p.Name == id })
	}
	if i < 0 {
		return Provider{}, false
	}
	return c.Providers[i], true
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

// RequiredProvider is one entry of Terraform's required_providers.
type RequiredProvider struct {
	Source  string
	Version string
}

// Backend is the Terraform backend that holds every task's state.
type Backend struct {
	Type string
	// Args is the body of the backend block in main.tf, defaults included. It
	// never holds the consul block's token or password: Terraform gets those
	// through its environment.
	Args   map[string]cty.Value
	Consul *ConsulBackend // set where Type is "consul"
	// Server tells apart two stores that name their states alike, such as two databases. It
	// has no secret, and may be empty. It is a stored format, since ledgers go by it.
	Server string
	// LedgerPerServer means that a task's ledger goes by the Server too. The driver finds that out for each task.
	LedgerPerServer bool
}

// ConsulBackend is the Consul backend as Terraform will see it: the consul
// block, overridden by whatever the backend block names.
type ConsulBackend struct {
	Agent      Consul
	Datacenter string
	Path       string
	Lock       bool
	// FormerPath is where the first release kept states, if that is not Path. A
	// task whose state lies there keeps it there.
	FormerPath string
}

// Provider is one terraform_provider block. Strings in Args and TaskEnv may be
// templates.
type Provider struct {
	Name       string
	Alias      string
	AutoCommit bool
	TaskEnv    map[string]string
	Place      string           // file:line, for messages
	Required   RequiredProvider // filled in by ProvidersOf
	Limits     []ProviderLimit  // filled in by ProvidersOf
	// Args leaves out alias, task_env and auto_commit. A map or a nested block
	// is an object, and a list or a repeated block is a tuple: only the
	// provider's schema can tell which was meant.
	Args map[string]cty.Value
}

// ID is how a task refers to the provider: "name" or "name.alias".
func (p Provider) ID() string {
	if p.Alias == "" {
		return p.Name
	}
	return p.Name + "." + p.Alias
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
