package failure

// status matches an HTTP status however an SDK prints it, and not a port or an ID.
func status(codes string) string {
	return `(?:status ?(?:code)?|http(?:/[\d.]+)?|error|code|response|returned|got)[ :='"]{1,4}(?:` + codes + `)\b`
}

// ofRemoteAPI has the codes that blame whatever a command talks to. If that runs no provider, it is the backend.
var ofRemoteAPI = []Code{ProviderUnreachable, ProviderAuth, RateLimited, TimedOut, ResourceSettling, EventualConsistency, AlreadyExists}

// rules is tried from the top, ignoring case. The first that matches decides.
var rules = []rule{
	// The backend.
	newRule(ACLDenied, ofBackend, `(?:state|workspaces|backend|consul).*response code: 403`),
	newRule(SessionInvalidated, ofBackend, `invalid session`, `consul lock was lost`),
	newRule(NodeUnhealthy, ofBackend, `serfHealth. is in critical state`, `missing check .serfHealth`, `missing node registration`),
	newRule(ConsulNoLeader, ofBackend, `no cluster leader`),
	newRule(LockKeyInvalid, ofBackend, `existing key does not match lock use`),
	newRule(LockHeld, ofBackend, `(?:acquiring the state lock|locking state|failed to lock).*lock info:`),
	newRule(BackendUnreachable, ofBackend, `(?:acquiring|releasing) the state lock`, `locking state`,
		`failed to (?:save|persist|load|get existing|read) (?:state|workspaces)`, `error (?:loading|refreshing|saving) state`,
		`error inspecting states`, `failed to get configured named states`, `failed to (?:un)?lock`),

	// Downloads. A source that does not exist is a wrong module.
	newRule(ModuleInvalid, ofEngine, `(?:provider packages|install provider).*(?:does not have a provider named|was not found in any of the search)`).
		advising("Check the provider's address. Unless that is hashicorp/NAME, both the module and driver \"terraform\" must give its source in required_providers."),
	newRule(ModuleInvalid, ofEngine,
		`(?:download module|provider packages|install provider).*(?:no such file or directory|`+
			`no available releases match|repository.{0,200} not found|does not appear to be a git|`+
			`does not exist|invalid ref|pathspec|couldn't find remote ref|bad response code: 404)`),
	newRule(DownloadFailed, headline, `failed to (?:download module|query available provider|install provider|resolve provider packages)`,
		`error accessing remote module registry`, `registry service unreachable`, `error while installing`),

	// Objects that lag behind what their API has said.
	newRule(EventualConsistency, anywhere, `does not have attribute .id.`, `diffs didn't match during apply`,
		`provider produced inconsistent (?:result after apply|final plan)`),

	// The module.
	newRule(ModuleInvalid, headline, `^provider type mismatch`).
		advising("Give the provider the same source in the module's required_providers as in that of driver \"terraform\"."),
	newRule(ModuleInvalid, headline,
		`^unsupported (?:argument|attribute|block|terraform core version|opentofu core version)`, `^reference to `,
		`^missing (?:required (?:argument|provider)|newline|name for|attribute|expression|key/value|item separator|resource instance key|close)`,
		`^invalid (?:expression|character|block definition|argument|reference|function argument|value for|index|for_each|count|template|`+
			`multi-line string|single-argument|operand|resource (?:type|name)|data source|module|provider (?:source|local name|configuration$)|`+
			`type spec|default value|escape|quoted|version constraint|'for'|legacy|backend|attribute (?:value|combination))`,
		`^(?:argument or block definition required|unclosed |unterminated |extraneous |duplicate |cycle:|incorrect attribute value type)`,
		`^(?:call to unknown function|error in function call|(?:not enough|too many) function arguments|inconsistent conditional)`,
		`^(?:no value for required variable|unreadable module|module not found|unresolvable module|local module path escapes)`,
		`^(?:attribute redefined|variables not allowed|insufficient .* blocks|output refers to sensitive|instance cannot be destroyed)`,
		`^(?:incompatible provider version|unsuitable value|conflicting configuration arguments|provider configuration not present)`,
		`there are some problems with the configuration`),

	// An object that ended badly is no longer on its way anywhere.
	newRule(ApplyFailed, verbatim, `unexpected state .[\w-]*(?:fail|error|incompatible|terminat|delet|cancel|rollback)`),

	// Throttling comes before credentials, since Google sends it as a 403.
	newRule(RateLimited, anywhere, `throttl`, `rate ?(?:limit|exceeded)`, `too ?many ?requests`, `request ?limit ?exceeded`, `slow ?down`,
		`resource_?exhausted`, `provisionedthroughputexceeded`, `quota.{0,120}per (?:second|minute)`, `exceeded (?:the )?request rate`, status(`429`)),

	newRule(EventualConsistency, anywhere, `cannot be assumed by`, `invalid iam instance profile`, `invalid principal in policy`,
		`principalnotfound`),
	// A session that the device has dropped is made anew by the next attempt.
	newRule(ProviderUnreachable, anywhere, `session (?:has )?(?:timed out|expired)`, `invalid session`, `token (?:was invalid|timeout)`,
		`auth.token (?:does not exist|is expired|has expired)`),
	newRule(ProviderAuth, anywhere, `no write permission`, `bad authentication`, `tsig (?:error|verif)`, `\bnotauth\b`, `\bbad(?:sig|key)\b`, `unauthori[sz]ed`, `unauthenticated`, `forbidden`, `access ?denied`, `auth(?:entication|orization)? ?fail`,
		`invalid ?(?:client ?token|credential|api ?key|access ?key|authentication ?token|_grant|_client)`, `not authorized`,
		`expired ?token`, `signaturedoesnotmatch`, `no valid credential`, `could not find default credentials`, `permission_denied`,
		`code = permissiondenied`, status(`401|403`)),

	newRule(AlreadyExists, anywhere, `already[ _]?exist`, `alreadyowned`, `\.duplicate\b`, `duplicate(?:loadbalancer|targetgroup|listener)`,
		`needs to be imported`, `data[ .]conflict`, `duplicate (?:entry|object|name)`, `yxrrset`),

	newRule(ResourceSettling, anywhere, `unexpected state`, `(?:timeout|timed out) (?:while )?waiting`, `waiting for.*(?:deadline exceeded|timeout|timed out)`,
		`(?:invalid|incorrect)\w*state`, `in ?progress`, `not ?(?:yet )?ready`, `still (?:being|creating|pending|provisioning)`,
		`is (?:currently )?being (?:created|modified|updated|deleted)`, `concurrent ?(?:modification|update|operation|policy change)`,
		`another ?operation`, `operation ?aborted`, `priorrequestnotcomplete`, `retryableerror`, `conflict ?exception`,
		`(?:resource|device|server) (?:is )?busy`, `config(?:uration)? (?:is )?locked`, `conditionnotmet`,
		`modified by (?:somebody|someone|another)`, `concurrent_change`, `(?:commit|config) lock`, `asynccontext timeout`, `uri path.{0,200} not registered`,
		`\b409 conflict`, status(`409|412|423`)),

	newRule(EventualConsistency, anywhere, `dependency ?violation`, `has a dependent object`, `resource ?in ?use`, `inuse\w*cannotbedeleted`,
		`(?:is|still|currently) in use`, `is already being used by`, `deleteconflict`,
		`because of references from`, `(?:is|being) referenced by`, `is not a valid reference`, `error finding matching route`),

	newRule(ProviderUnreachable, anywhere, `connection (?:refused|reset|closed|aborted|timed out)`, `no such host`, `no route to host`,
		`network is unreachable`, `broken pipe`, `\beof\b`, `temporary failure in name resolution`, `server misbehaving`, `dial (?:tcp|udp)`,
		`tls handshake timeout`, `service ?unavailable`, `bad gateway`, `internal ?(?:server ?)?(?:error|failure)`, `backend ?error`,
		`code = unavailable`, `send request failed`, `plugin did not respond`, `try again`, `servfail`, `\(50[0234]\)`, status(`50[0234]`)),
	newRule(TimedOut, anywhere, `time[ds]? ?out\b`, `deadline ?exceeded`, `requesttimeout`, status(`408`)),

	newRule(Interrupted, anywhere, `execution halted`, `operation cancell?ed`, `request cancell?ed`, `context canceled`),

	// A provisioner's "command not found" is not a provider's "not found".
	newRule(ApplyFailed, inSummary, `provisioner error`, `error running command`),
	newRule(EventualConsistency, anywhere, `\w\.?notfound`, `nosuch[a-z]`, `couldn't find resource`),
	newRule(EventualConsistency, onResource, `not[ _]?found`, `does ?n[o']t exist`, `could ?n[o']t (?:be )?f(?:ou|i)nd`, `no such `, `no matching `,
		`empty result`, status(`404`)),

	// What the stores' own clients say, in words that no rule above has.
	newRule(BackendUnreachable, noProvider, `\bpq: `, `\bstorage: `, `googleapi: `, `operation error (?:s3|dynamodb|sts)`, `bucket`, `x509: `),
	// A provider says the same of its device's disk.
	newRule(HostError, noProvider, `no space left on device`, `disk quota exceeded`, `file too large`),
}
