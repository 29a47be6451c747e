package config

import "regexp"

// BackendKind is what one of Terraform's backends is like, in both engines.
type BackendKind struct {
	// Blocks are the arguments that are nested blocks. Any other object is an attribute.
	Blocks []string
	// OneWriteASecond means that the store accepts only one write a second to each state.
	OneWriteASecond bool
	// ListHidesDenial means that a role which may not list the workspaces is told that there are none.
	ListHidesDenial bool
	Lock            LockKind

	// server has the settings that tell two stores apart, beyond the names of a bucket or a path in them.
	server []serverSetting
	// paths has the rule for each argument that is part of a state's name.
	paths map[string]nameRule
	// workspaces is the rule for a task's name; the zero value takes any.
	workspaces nameRule
}

// HasServers reports whether Backend.Server can tell two of the kind apart.
func (k BackendKind) HasServers() bool { return len(k.server) > 0 }

// LockKind says what becomes of a backend's lock when its holder dies.
type LockKind int

// The kinds of lock.
const (
	LockStays           LockKind = iota // until force-unlock
	LockEndsWithProcess                 // and force-unlock can't end it sooner
	LockEndsWithSession                 // in PostgreSQL, whose error describes the asker and not the holder
)

// nameRule is what a backend requires of a name or a path.
type nameRule struct {
	refuses *regexp.Regexp
	demand  string
}

func (r nameRule) allows(text string) bool { return r.refuses == nil || !r.refuses.MatchString(text) }

var (
	consulPath  = nameRule{regexp.MustCompile(`^/|//|(^|/)\.\.?/`), `must not start with "/", or have "//", "." or ".." in it`}
	objectKey   = nameRule{regexp.MustCompile(`^/|/$`), `must not start or end with "/"`}
	s3Key       = nameRule{regexp.MustCompile(`^/|/$|^$`), `must not be empty, or start or end with "/"`}
	plainPrefix = nameRule{regexp.MustCompile(`^\.?/`), `must not start with "/" or "./"`}
	// A workspace and the suffix are each part of a Secret's name, and the value of a label.
	kubernetesName = nameRule{
		regexp.MustCompile(`[^a-z0-9.-]|^[.-]|[.-]$|\.[.-]|-\.|.{64}`),
		"holds up to 63 lower-case letters, digits and '-', with no '-' at either end",
	}
)

// backendKinds has every backend that Lockstep takes. Each server is a stored format: see Backend.Server.
var backendKinds = map[string]BackendKind{
	"azurerm": {server: []serverSetting{
		{argument: "environment", env: []string{"ARM_ENVIRONMENT"}, usual: "public"},
		{argument: "metadata_host", env: []string{"ARM_METADATA_HOSTNAME", "ARM_METADATA_HOST"}},
	}},
	// An address does not tell two Consuls apart, since each host has its own agent.
	"consul": {paths: map[string]nameRule{"path": consulPath}},
	"cos":    {Blocks: []string{"assume_role"}, paths: map[string]nameRule{"prefix": plainPrefix, "key": objectKey}},
	"gcs": {OneWriteASecond: true, server: []serverSetting{
		{argument: "storage_custom_endpoint", env: []string{"GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT", "GOOGLE_STORAGE_CUSTOM_ENDPOINT"}, place: placeOfURL},
		{argument: "universe_domain", env: []string{"GOOGLE_BACKEND_UNIVERSE_DOMAIN"}, usual: "googleapis.com"},
	}},
	"kubernetes": {
		Blocks: []string{"exec"}, workspaces: kubernetesName, paths: map[string]nameRule{"secret_suffix": kubernetesName},
		server: []serverSetting{
			{argument: "host", env: []string{"KUBE_HOST"}, place: placeOfURL},
			{argument: "namespace", env: []string{"KUBE_NAMESPACE"}, usual: "default"},
			{argument: "config_context", env: []string{"KUBE_CTX"}},
			{argument: "config_context_cluster", env: []string{"KUBE_CTX_CLUSTER"}},
			// KUBE_CONFIG_PATH is left out, since a CI job often gets a new file.
			{argument: "config_path"}, {argument: "config_paths"},
		},
	},
	"local": {Lock: LockEndsWithProcess},
	"manta": {server: []serverSetting{
		{argument: "url", env: []string{"MANTA_URL"}, place: placeOfURL},
		{argument: "account", env: []string{"TRITON_ACCOUNT", "SDC_ACCOUNT"}},
	}},
	"oci": {server: []serverSetting{{argument: "region"}}, paths: map[string]nameRule{"key": objectKey}},
	"oss": {Blocks: []string{"assume_role"}, paths: map[string]nameRule{"prefix": plainPrefix, "key": objectKey}},
	"pg": {Lock: LockEndsWithSession, server: []serverSetting{
		{argument: "conn_str", env: []string{"PG_CONN_STR"}, place: placeOfDatabase},
		{argument: "schema_name", env: []string{"PG_SCHEMA_NAME"}, usual: "terraform_remote_state"},
		{argument: "table_name", env: []string{"PG_TABLE_NAME"}, usual: "states"},
	}},
	"s3": {
		ListHidesDenial: true, paths: map[string]nameRule{"key": s3Key, "workspace_key_prefix": objectKey},
		server: []serverSetting{
			{argument: "endpoints.s3", older: "endpoint", env: []string{"AWS_ENDPOINT_URL_S3", "AWS_S3_ENDPOINT", "AWS_ENDPOINT_URL"}, place: placeOfURL},
		},
	},
}
