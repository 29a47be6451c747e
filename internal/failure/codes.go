package failure

import (
	"maps"
	"slices"
)

// Code names a kind of failure. Codes are public: add them, never rename one.
type Code string

// The failure codes. Each has a heading in docs/troubleshooting.md.
const (
	LockHeld            Code = "lock_held"
	LockDelay           Code = "lock_delay"
	SessionInvalidated  Code = "session_invalidated"
	NodeUnhealthy       Code = "node_unhealthy"
	ConsulUnreachable   Code = "consul_unreachable"
	ConsulNoLeader      Code = "consul_no_leader"
	EventualConsistency Code = "eventual_consistency"
	RateLimited         Code = "rate_limited"
	ProviderUnreachable Code = "provider_unreachable"
	ResourceSettling    Code = "resource_settling"
	NotConverged        Code = "not_converged"
	ObjectInUse         Code = "object_in_use"
	Interrupted         Code = "interrupted"
	TimedOut            Code = "timed_out"
	NoProgress          Code = "no_progress"
	DownloadFailed      Code = "download_failed"
	BackendUnreachable  Code = "backend_unreachable"
	VaultUnreachable    Code = "vault_unreachable"
	AfterApplyFailed    Code = "after_apply_failed"
	RetryOnMatched      Code = "retry_on"

	ACLDenied          Code = "acl_denied"
	ConsulSplitCluster Code = "consul_split_cluster"
	LockKeyInvalid     Code = "lock_key_invalid"
	ModuleInvalid      Code = "module_invalid"
	ProviderAuth       Code = "provider_auth"
	AlreadyExists      Code = "already_exists"
	InputInvalid       Code = "input_invalid"
	SecretUnavailable  Code = "secret_unavailable"
	RetryNeverMatched  Code = "retry_never"
	Quarantined        Code = "instance_quarantined"

	InputsUntrusted  Code = "inputs_untrusted"
	GuardTripped     Code = "guard_tripped"
	ApprovalRequired Code = "approval_required"
	StateConflict    Code = "state_conflict"
	StateShared      Code = "state_shared"
	ResourceTainted  Code = "resource_tainted"
	CreateInDoubt    Code = "create_in_doubt"
	Frozen           Code = "frozen"
	Paused           Code = "paused"
	AwaitsDependency Code = "awaits_dependency"

	ApplyFailed Code = "apply_failed"
	HostError   Code = "host_error"
)

// Class says what is done about a failure.
type Class string

// The classes of failure.
const (
	Transient Class = "transient" // retried with backoff
	Unknown   Class = "unknown"   // three attempts, then at a growing interval
	Permanent Class = "permanent" // looked at again on a change, or at retry.max
	Held      Class = "held"      // nothing is applied until the cause goes or an operator decides
)

// Class returns the code's class.
func (c Code) Class() Class {
	if known, ok := codes[c]; ok {
		return known.class
	}
	return Unknown
}

// IsOutage reports whether the code means that Consul is away, as in an election.
func (c Code) IsOutage() bool { return c == ConsulUnreachable || c == ConsulNoLeader }

// Codes lists every code, sorted.
func Codes() []Code { return slices.Sorted(maps.Keys(codes)) }

var codes = map[Code]struct {
	class  Class
	advice string
}{
	LockHeld:            {Transient, "Let the holder finish, or raise lock.timeout. Lockstep never breaks another's lock."},
	LockDelay:           {Transient, "Nothing to do: Consul frees the lock a few seconds after its last holder died."},
	SessionInvalidated:  {Transient, "Lockstep takes a new session. If this repeats, run `lockstep doctor`."},
	NodeUnhealthy:       {Transient, "Check that the Consul agent is a healthy member of its cluster: `consul members`."},
	ConsulUnreachable:   {Transient, "Check consul.address, the TLS settings, and that the agent is running."},
	ConsulNoLeader:      {Transient, "Bring a majority of the Consul servers back: `consul operator raft list-peers -stale`."},
	EventualConsistency: {Transient, "Usually nothing: the provider's API has not caught up with itself, and the run is retried."},
	RateLimited:         {Transient, "Lockstep retries with less parallelism. If it lasts, raise the API's quota or the buffer period."},
	ProviderUnreachable: {Transient, "Check the network path from this host to the device or API."},
	ResourceSettling:    {Transient, "Usually nothing: the object is still being made or changed, and the run is retried."},
	NotConverged:        {Transient, "Usually nothing: the retry reads everything again, and mends what differs."},
	ObjectInUse:         {Transient, "Usually nothing: it is adopted once the other task lets go. If both tasks want it for good, give their objects different names."},
	Interrupted:         {Transient, "The next run finishes the work. Check any address that is named as in doubt."},
	TimedOut:            {Transient, "If the work really takes this long, raise the task's timeout or the resource's own."},
	NoProgress:          {Transient, "See what it waits for with `lockstep task logs TASK`. Interrupt it with `lockstep task cancel TASK`, or give the task a timeout."},
	DownloadFailed:      {Transient, "Check that this host can reach the module's and the providers' sources."},
	BackendUnreachable:  {Transient, "Check that this host can reach the state backend, and its credentials."},
	VaultUnreachable:    {Transient, "Check vault.address, and that Vault is running and unsealed."},
	AfterApplyFailed:    {Transient, "Terraform's work is done. Mend the command or the firewall; only this step is retried."},
	RetryOnMatched:      {Transient, "The error matches retry.on, so the run is retried."},

	ACLDenied:          {Permanent, "Give the token the missing rule. `lockstep doctor -policy` prints all that it needs."},
	ConsulSplitCluster: {Permanent, "Join the servers into one cluster, or point Lockstep at just one; then compare the states in both."},
	LockKeyInvalid:     {Permanent, "Something other than Terraform wrote the lock key. Find out what, then delete the key."},
	ModuleInvalid:      {Permanent, "Mend the module, or the task's variables and providers."},
	ProviderAuth:       {Permanent, "Check the provider's credentials and what they are allowed to do."},
	AlreadyExists:      {Permanent, "Import the object with `lockstep terraform TASK import ADDRESS ID`, give the task an adopt rule, or delete the object."},
	InputInvalid:       {Permanent, "Mend the named key, service or query."},
	SecretUnavailable:  {Permanent, "Check that the secret or key exists, and that the token may read it."},
	RetryNeverMatched:  {Permanent, "The error matches retry.never, so it waits for you to mend its cause."},
	Quarantined:        {Permanent, "Mend or deregister the instance. It is tried again when its data changes, at retry.max, and on `lockstep task run TASK`."},

	InputsUntrusted:  {Held, "Mend the token or wait for Consul to fill again. If the data is right, run `lockstep task approve TASK`."},
	GuardTripped:     {Held, "Read the plan, then run `lockstep task approve TASK` or `lockstep task reject TASK`."},
	ApprovalRequired: {Held, "Read the plan, then run `lockstep task approve TASK` or `lockstep task reject TASK`."},
	StateConflict:    {Held, "Decide which state is right; see state_conflict in the troubleshooting page."},
	StateShared:      {Held, "Give one of the two tasks another name. To take the state over, stop the other daemon, or run `lockstep task approve TASK`."},
	ResourceTainted:  {Held, "Look at the object. Run `lockstep task approve TASK` to replace it, or untaint it to keep it."},
	CreateInDoubt:    {Held, "Look on the device. Import each object that exists. Once the others do not, run `lockstep task approve TASK` to create them."},
	Frozen:           {Held, "Wait for the freeze to end, or run `lockstep task run -override TASK`."},
	Paused:           {Held, "Run `lockstep resume`, or `lockstep task run -override TASK` for one run."},
	AwaitsDependency: {Held, "See to the task that this one depends on."},

	ApplyFailed: {Unknown, "Read the run's output with `lockstep task logs TASK`. Add the error to retry.on if it passes by itself."},
	HostError:   {Unknown, "Check this host's disk space, and the permissions of the working folder."},
}
