package consul

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

// maxQuoted bounds what is quoted of an answer: a proxy may send a whole page.
const maxQuoted = 400

const (
	unknownToken  = "Consul does not know the token"
	farDatacenter = "Consul can't reach that datacenter"
)

// IsQuerySpecific reports whether a failure says nothing of Consul as a whole.
func IsQuerySpecific(err *failure.Error) bool {
	return err.Code == failure.InputInvalid || strings.HasPrefix(err.Message, farDatacenter)
}

// IsUnknownToken reports whether Consul refused the token itself, and not just one request.
func IsUnknownToken(err *failure.Error) bool { return strings.HasPrefix(err.Message, unknownToken) }

// causes is tried in order. It matches words as well as statuses because a
// transaction's error has no status, and a forwarded one always has 500.
var causes = []struct {
	status  int
	phrases []string
	code    failure.Code
	meaning string
	advice  string // "" for the code's own
}{
	{
		phrases: []string{"ACL not found"},
		code:    failure.ACLDenied, meaning: unknownToken,
		advice: "The token was deleted, has expired, or is from another cluster. Set a valid consul.token or consul.token_file.",
	},
	{
		status: http.StatusForbidden, phrases: []string{"Permission denied"},
		code: failure.ACLDenied, meaning: "Consul refused the token",
	},
	{
		status: http.StatusUnauthorized,
		code:   failure.ACLDenied, meaning: "the server wants other credentials",
		advice: "Check the user name and password in consul.auth.",
	},
	{
		phrases: []string{"No cluster leader", "leadership lost", "node is not the leader", "leadership transfer in progress", "Not ready to serve consistent reads"},
		code:    failure.ConsulNoLeader, meaning: "Consul has no leader",
	},
	{
		phrases: []string{"is in critical state", "Missing check", "Missing node registration"},
		code:    failure.NodeUnhealthy, meaning: "the agent's node is unhealthy or not in the catalog",
	},
	{
		phrases: []string{"invalid session"},
		code:    failure.SessionInvalidated, meaning: "Consul does not know the session",
	},
	{
		phrases: []string{"rate limit exceeded"},
		code:    failure.ConsulUnreachable, meaning: "Consul is limiting the rate of requests",
		advice: "Raise the servers' limits.request_limits, or the agent's limits.rpc_rate. Lockstep slows down and tries again.",
	},
	{
		phrases: []string{"invalid key name", "Invalid key name"},
		code:    failure.InputInvalid, meaning: "this Consul refuses a key that Lockstep needs",
		advice: "Consul 1.21.5 refuses the ':' that Terraform puts in a state's key. Upgrade Consul: later releases take it again.",
	},
	{
		status: http.StatusTooManyRequests,
		code:   failure.ConsulUnreachable, meaning: "Consul is limiting this host's connections",
		advice: "Raise the agent's limits.http_max_conns_per_client. Behind a balancer, all of its clients count as one.",
	},
	{
		phrases: []string{"x509:", "tls:", "HTTP response to HTTPS client", "HTTP request to an HTTPS server"},
		code:    failure.ConsulUnreachable, meaning: "the TLS handshake with Consul failed",
		advice: "Check that consul.address names the right port, and ca_cert, server_name, cert and key in consul.tls.",
	},
	{
		status: http.StatusRequestEntityTooLarge,
		code:   failure.InputInvalid, meaning: "the request is larger than Consul allows",
	},
	{
		phrases: []string{"boolean expression evaluator", "error finding value in datum", "Selector \"", "match operator", "in/contains operations"},
		code:    failure.InputInvalid, meaning: "Consul can't apply the filter",
		advice: "Mend the task's filter. Consul's manual lists the selectors of /v1/health/service.",
	},
	{
		status: http.StatusMovedPermanently,
		code:   failure.InputInvalid, meaning: "Consul can't be asked for that name",
	},
	{
		phrases: []string{"No path to datacenter", "Remote DC has no server"},
		code:    failure.ConsulUnreachable, meaning: farDatacenter,
		advice: "Check the task's datacenter against `consul catalog datacenters`, and the link to it with `consul members -wan`.",
	},
	{
		status: http.StatusBadRequest,
		code:   failure.InputInvalid, meaning: "Consul rejected the request",
	},
}

// Explain turns an error from Consul into a failure. doing completes "while
// ...", such as "reading key a/b". neededRule is the ACL rule that the request
// needs, or "". A failure passes through unchanged, and nil stays nil.
func Explain(err error, doing, neededRule string) *failure.Error {
	if err == nil {
		return nil
	}
	if known, ok := errors.AsType[*failure.Error](err); ok {
		return known
	}
	answer, answered := errors.AsType[api.StatusError](err)
	isSaid := func(phrase string) bool { return strings.Contains(err.Error(), phrase) }
	for _, cause := range causes {
		if (!answered || answer.Code != cause.status) && !slices.ContainsFunc(cause.phrases, isSaid) {
			continue
		}
		explained := failure.New(cause.code, "%s, while %s", cause.meaning, doing).With("%s", quote(err))
		switch {
		case cause.advice != "":
			explained = explained.Advise("%s", cause.advice)
		case cause.code == failure.ACLDenied && neededRule != "":
			explained = explained.With("the request needs: %s", neededRule).
				Advise("Give the token this rule: %s. `lockstep doctor -policy` prints all that it needs.", neededRule)
		}
		return explained
	}

	meaning := "Consul can't be reached"
	switch {
	case answered:
		meaning = "Consul answered with an error"
	case errors.Is(err, context.DeadlineExceeded):
		meaning = "Consul did not answer in time"
	}
	return failure.New(failure.ConsulUnreachable, "%s, while %s", meaning, doing).With("%s", quote(err))
}

func quote(err error) string {
	return failure.Clip(strings.Join(strings.Fields(err.Error()), " "), maxQuoted)
}

// UnlessDenied drops the error of a token that may not use some keys, for a caller that can do without them.
func UnlessDenied(err error) error {
	if failure.CodeOf(err) == failure.ACLDenied {
		return nil
	}
	return err
}
