package failure

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestProviderErrors(t *testing.T) {
	for code, texts := range map[Code][]string{
		EventualConsistency: {
			"InvalidInternetGatewayID.NotFound: The ID 'igw-1' does not exist", "error finding matching route for Route table (rtb-1)",
			"Resource 'aws_vpc.a' does not have attribute 'id'", "diffs didn't match during apply", "Provider produced inconsistent result after apply",
			"googleapi: Error 404: The resource 'x' was not found, notFound", `StatusCode=404 Code="ResourceGroupNotFound"`, "NoSuchBucket", "OBJECT NOT FOUND",
			"DependencyViolation: resource sg-1 has a dependent object", `Code="InUseSubnetCannotBeDeleted"`, "resourceInUseByAnotherResource",
			"The role defined for the function cannot be assumed by Lambda",
		},
		RateLimited: {
			"ThrottlingException: Rate exceeded", "RequestLimitExceeded", "googleapi: Error 403: Rate Limit Exceeded, rateLimitExceeded",
			"StatusCode=429", "rpc error: code = ResourceExhausted",
		},
		ResourceSettling: {
			"unexpected state 'Pending', wanted target 'replicating'", "timeout while waiting for state to become 'available'", "InvalidDBInstanceState",
			`Code="AnotherOperationInProgress"`, "googleapi: Error 400: The resource 'x' is not ready, resourceNotReady", "ConcurrentModificationException",
		},
		ProviderUnreachable: {"dial tcp 10.0.0.1:403: connect: connection refused", "unexpected EOF", "StatusCode: 503", "lookup fw.test: no such host"},
		TimedOut:            {"context deadline exceeded", "read: i/o timeout"},
		ProviderAuth:        {"UnauthorizedOperation", `Code="AuthorizationFailed"`, "googleapi: Error 403: Required permission", "InvalidClientTokenId", "Invalid credentials."},
		AlreadyExists:       {"EntityAlreadyExists", "InvalidGroup.Duplicate", "googleapi: Error 409: already exists, alreadyExists", "this resource needs to be imported into the State"},
		ApplyFailed:         {"unexpected state 'failed', wanted target 'available'", "port 429 is reserved", "InvalidParameterValue: bad CIDR"},
	} {
		for _, text := range texts {
			if got := (Classifier{}).Classify(Diagnostic{Summary: "creating it", Detail: text, Address: "a.b"}); got.Code != code || got.Address != "a.b" {
				t.Errorf("%s: got %s, want %s", text, got.Code, code)
			}
		}
	}
}

func TestWhoSpeaksDecidesBeforeTheWords(t *testing.T) {
	for d, code := range map[Diagnostic]Code{
		{Summary: "Invalid index", Detail: "the list has no place 9", Address: "a.b", InCall: true}:        ApplyFailed,
		{Summary: "Invalid index", Address: "a.b"}:                                                         ModuleInvalid,
		{Summary: "reading the state", Detail: "consul: response code: 403", Address: "a.b", InCall: true}: ProviderAuth,
		{Summary: "writing the key", Detail: "No cluster leader", Address: "a.b", InCall: true}:            ApplyFailed,
		{Summary: "Error logging in", Detail: "invalid session", Place: "main.tf line 3"}:                  ProviderUnreachable,
		{Summary: "bad port for forbidden", Address: `a.b["forbidden.n1.dc1"]`, InCall: true}:              ApplyFailed,
		{Summary: `bad member in "unauthorized-hosts"`, Address: "a.b", InCall: true}:                      ApplyFailed,
		{Summary: "status code 503", Address: "a.b[503]", InCall: true}:                                    ProviderUnreachable,
		{Summary: "web cannot be deleted because of references from: pool", Address: "a.b", InCall: true}:  EventualConsistency,
		{Summary: "Session timed out", Address: "a.b", InCall: true}:                                       ProviderUnreachable,
		{Summary: "The object was modified by somebody else", Address: "a.b", InCall: true}:                ResourceSettling,
		{Summary: "the request failed with code '429'", Address: "a.b", InCall: true}:                      RateLimited,
		{Summary: "Error updating DNS record: dns: bad authentication", Address: "a.b", InCall: true}:      ProviderAuth,
		{Summary: "Internal error when processing the request (500)", Address: "a.b", InCall: true}:        ProviderUnreachable,
	} {
		if got := (Classifier{}).Classify(d).Code; got != code {
			t.Errorf("%v: got %s, want %s", d, got, code)
		}
	}
}

func TestTerraformsOwnErrors(t *testing.T) {
	for d, code := range map[Diagnostic]Code{
		{Summary: "Unsupported argument", Detail: `An argument named "timeout" is not expected here.`}:         ModuleInvalid,
		{Summary: "Unclosed configuration block"}:                                                              ModuleInvalid,
		{Summary: "Failed to download module", Detail: "Could not resolve host: git.test"}:                     DownloadFailed,
		{Summary: "Failed to download module", Detail: "stat /m: no such file or directory"}:                   ModuleInvalid,
		{Summary: "Failed to query available provider packages", Detail: "could not connect"}:                  DownloadFailed,
		{Summary: "Failed to query available provider packages", Detail: "does not have a provider named x"}:   ModuleInvalid,
		{Summary: "Error acquiring the state lock", Detail: "StatusCode: 412\nLock Info:\n  ID: 1"}:            LockHeld,
		{Summary: "Error acquiring the state lock", Detail: "Unexpected response code: 500 (invalid session)"}: SessionInvalidated,
		{Summary: "Failed to save state", Detail: "Unexpected response code: 403 (Permission denied)"}:         ACLDenied,
		{Summary: "Failed to save state", Detail: "connection refused"}:                                        BackendUnreachable,
		{Summary: "local-exec provisioner error", Detail: "sh: frob: not found", Address: "a.b"}:               ApplyFailed,
	} {
		if got := (Classifier{}).Classify(d).Code; got != code {
			t.Errorf("%v: got %s, want %s", d, got, code)
		}
	}
}

func TestTheOperatorsRulesComeFirstAndTheWorstClassWins(t *testing.T) {
	c := NewClassifier([]string{"denied", "both"}, []string{"BOTH"})
	on, never, unknown := c.Classify(Diagnostic{Summary: "Access Denied"}), c.Classify(Diagnostic{Summary: "both"}), c.Classify(Diagnostic{Summary: "?"})
	got := []Code{on.Code, never.Code, Combine([]*Error{on, unknown}).Code, Combine([]*Error{unknown, never, on}).Code}
	if diff := cmp.Diff([]Code{RetryOnMatched, RetryNeverMatched, ApplyFailed, RetryNeverMatched}, got); diff != "" {
		t.Error(diff)
	}
}

func TestParseText(t *testing.T) {
	got := ParseText(`
Warning: old

Error: creating it

  on main.tf line 3, in resource "a" "b":
   3: resource "a" "b" { timeout = 1

it was
throttled
╷
│ Error: second
│
│   with module.m.a.c["x"],
│   on main.tf line 9, in resource "a" "c":
╵
trailing`)
	want := []Diagnostic{
		{Summary: "creating it", Detail: "it was\nthrottled", Address: "a.b", Place: "main.tf line 3"},
		{Summary: "second", Address: `module.m.a.c["x"]`, Place: "main.tf line 9"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestEveryCodeIsDocumentedUnderItsClass(t *testing.T) {
	page, err := os.ReadFile("../../docs/troubleshooting.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, code := range Codes() {
		before, _, found := strings.Cut(string(page), "\n### "+string(code)+"\n")
		if section := strings.ToLower(before[strings.LastIndex(before, "\n## ")+1:]); !found || !strings.HasPrefix(section, "## "+string(code.Class())) {
			t.Errorf("docs/troubleshooting.md has no heading for %s under %s", code, code.Class())
		}
	}
}
