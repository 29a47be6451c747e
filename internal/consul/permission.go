package consul

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
)

// The ways in which Denied can have no answer.
var (
	ErrNoACLs     = errors.New("ACLs are off")
	ErrCannotTell = errors.New("this Consul does not say what a token may do")
)

// Permission is one thing that a token may be allowed to do.
type Permission struct {
	Resource string // such as node, service or key
	Segment  string // its name
	Access   string // read or write
}

// String is the permission as a rule in a policy.
func (p Permission) String() string { return Rule(p.Resource, p.Segment, p.Access) }

// Rule spells a rule of an ACL policy.
func Rule(resource, segment, access string) string {
	return fmt.Sprintf("%s %q { policy = %q }", resource, segment, access)
}

// WriteRule is the rule that lets a token write every key with a prefix.
func WriteRule(prefix string) string { return Rule("key_prefix", prefix, "write") }

// ExplainKeys is Explain for a request that needs WriteRule(prefix). It returns nil for nil.
func ExplainKeys(err error, doing, prefix string) error {
	if err == nil {
		return nil
	}
	return Explain(err, doing, WriteRule(prefix))
}

// Denied returns the wanted permissions that the token lacks. It asks
// the endpoint that Consul's own UI asks. That one is not documented, so
// callers must be able to do without it.
func (c *Client) Denied(scope *api.QueryOptions, wanted []Permission) ([]Permission, error) {
	type question struct {
		Permission
		Namespace string `json:",omitempty"`
		Partition string `json:",omitempty"`
		Allow     bool   `json:",omitempty"`
	}
	questions := make([]question, len(wanted))
	for i, p := range wanted {
		questions[i] = question{Permission: p, Namespace: namespace(scope), Partition: c.cfg.Partition}
	}

	// The token's own record tells whether ACLs are on, by a documented route.
	_, _, err := c.ACL().TokenReadSelf((&api.QueryOptions{Datacenter: scope.Datacenter}).WithContext(scope.Context()))
	if err != nil && strings.Contains(err.Error(), "ACL support disabled") {
		return nil, ErrNoACLs
	}
	const mostAtOnce = 64
	var answers []question
	for batch := range slices.Chunk(questions, mostAtOnce) {
		var more []question
		err = c.post(scope, "/v1/internal/acl/authorize", batch, &more)
		if status, answered := errors.AsType[api.StatusError](err); answered && status.Code < http.StatusInternalServerError && status.Code != http.StatusTooManyRequests {
			return nil, ErrCannotTell
		}
		if err != nil {
			return nil, Explain(err, "asking what the token may read", "")
		}
		answers = append(answers, more...)
	}
	var denied []Permission
	for _, answer := range answers {
		if !answer.Allow {
			denied = append(denied, answer.Permission)
		}
	}
	return denied, nil
}

// post does what the library has no method for.
func (c *Client) post(scope *api.QueryOptions, path string, in, out any) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	query := url.Values{"dc": {scope.Datacenter}}
	if c.cfg.Partition != "" {
		query.Set("partition", c.cfg.Partition)
	}
	target := c.base + path + "?" + query.Encode()
	req, err := http.NewRequestWithContext(scope.Context(), http.MethodPost, target, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set(tokenHeader, tokenPlaceholder)
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(resp.Body, maxQuoted))
		return api.StatusError{Code: resp.StatusCode, Body: string(text)}
	}
	return json.NewDecoder(resp.Body).Decode(out)
}

// PeeringRule lets a token see whether a peering is up.
const PeeringRule = `peering = "read"`
