package config

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/lib/pq"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/internal/hcltext"
)

// Backend is the Terraform backend that holds every task's state.
type Backend struct {
	Type string
	// Args is the body of the backend block in main.tf, defaults included. It
	// never holds the consul block's token or password: Terraform gets those
	// through its environment.
	Args   map[string]cty.Value
	Consul *ConsulBackend // set where Type is "consul"
	// Server tells apart two stores that name their states alike, such as two databases. It
	// has no secret, and may be empty. It is a stored format, since the key of a ledger depends on it.
	Server string
	// LedgerPerServer means that the key of a task's ledger includes the Server. The driver finds that out for each task.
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

// Kind returns what the backend is like.
func (b Backend) Kind() BackendKind { return backendKinds[b.Type] }

// WithLedgerPerServer returns the same backend, with LedgerPerServer set.
func (b Backend) WithLedgerPerServer() Backend {
	b.LedgerPerServer = true
	return b
}

// Text returns an argument that is a string, or else the fallback.
func (b Backend) Text(name, fallback string) string {
	if value, set := b.Args[name]; set && value.Type() == cty.String && !value.IsNull() {
		return value.AsString()
	}
	return fallback
}

// S3Key is the object in which the s3 backend keeps a workspace's state.
func (b Backend) S3Key(workspace string) string {
	if workspace == "default" {
		return b.Text("key", "")
	}
	return path.Join(b.Text("workspace_key_prefix", "env:"), workspace, b.Text("key", ""))
}

// checkBackendPaths refuses a path, a key or a prefix that the backend would refuse.
func (c *Config) checkBackendPaths(args *block) {
	backend := c.Driver.Backend
	for _, name := range slices.Sorted(maps.Keys(backend.Kind().paths)) {
		rule, written := backend.Kind().paths[name], slices.IndexFunc(args.fields, func(f field) bool { return f.name == name })
		if written >= 0 && !rule.allows(backend.Text(name, "valid")) {
			args.errorf(args.where(name), "the %s backend's %s %s", backend.Type, name, rule.demand)
		}
	}
}

// checkWorkspace refuses a task whose state the backend could not store under its name.
func (c *Config) checkWorkspace(task *block, name string) {
	switch backend := c.Driver.Backend; {
	case !backend.Kind().workspaces.allows(name):
		task.errorf(task.where("name"), "with the %s backend, a task's name %s; %q does not", backend.Type, backend.Kind().workspaces.demand, name)
	case backend.Consul != nil && name == "default" && strings.HasSuffix(backend.Consul.Path, "/"):
		task.errorf(task.where("name"), `the state of a task called "default" is kept at the backend's path itself, which then must not end with "/"`)
	}
}

// serverSetting is an argument of a backend that says which server it uses.
type serverSetting struct {
	argument, older string   // "a.b" is in an object
	env             []string // what the backend reads in the argument's place
	usual           string   // counts as not set
	// place, if set, reduces the value to where it leads, with no credentials.
	place func(string) string
}

// serverOf works out Backend.Server.
func serverOf(b Backend) string {
	var parts []string
	for _, setting := range b.Kind().server {
		value := cmp.Or(b.nestedText(setting.argument), b.nestedText(setting.older))
		for _, name := range setting.env {
			value = cmp.Or(value, os.Getenv(name))
		}
		if setting.place != nil {
			value = setting.place(value)
		}
		if value != "" && value != setting.usual {
			parts = append(parts, fmt.Sprintf("%s=%q", setting.argument, value))
		}
	}
	return strings.Join(parts, " ")
}

func (b Backend) nestedText(name string) string {
	outer, inner, isNested := strings.Cut(name, ".")
	for steps, value := range cty.DeepValues(cty.ObjectVal(b.Args)) { // JSON may have a list around an object
		if len(steps) == 0 || steps[0] != cty.PathStep(cty.GetAttrStep{Name: outer}) || value.IsNull() {
			continue
		}
		switch {
		case isNested && steps[len(steps)-1] != cty.PathStep(cty.GetAttrStep{Name: inner}):
		case value.Type() == cty.String:
			return value.AsString()
		default:
			return hcltext.Value(value)
		}
	}
	return ""
}

func placeOfURL(address string) string {
	if !strings.Contains(address, "://") {
		address = "//" + address
	}
	u, err := url.Parse(address)
	if err != nil {
		return "" // the backend says what is wrong with it
	}
	return strings.ToLower(u.Host) + strings.TrimRight(u.Path, "/")
}

// placeOfDatabase reads a connection string as the backend does, with PGHOST and its like.
func placeOfDatabase(connection string) string {
	c, err := pq.NewConfig(connection)
	if err != nil {
		return "" // the backend says what is wrong with it
	}
	return fmt.Sprintf("%s:%d/%s", strings.ToLower(c.Host), c.Port, cmp.Or(c.Database, c.User))
}
