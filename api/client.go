package api

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// readTimeout bounds a request that does not wait for Terraform.
const readTimeout = time.Minute

// Client calls a daemon's API.
type Client struct {
	base   string
	header http.Header
	http   *http.Client
	only   []string // see OverridingOnly

	Comment  string // goes into the audit with each change
	Override bool   // has each run that is asked for pass freezes and pauses
}

// NewClient returns a client of the daemon at a URL. by says who is using it.
func NewClient(address, token, by string, secure *tls.Config) *Client {
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig: secure, TLSHandshakeTimeout: 10 * time.Second,
	}
	header := http.Header{byHeader: {by}}
	if token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	return &Client{base: strings.TrimRight(address, "/"), header: header, http: &http.Client{Transport: transport}}
}

// OverridingOnly returns a client whose override passes only the freezes and pauses with some IDs.
func (c *Client) OverridingOnly(ids []string) *Client {
	bound := *c
	bound.only = ids
	if len(ids) == 0 {
		bound.only = []string{"none"} // to name nothing would pass all
	}
	return &bound
}

// open makes a request, and returns the body of an answer that is no error.
func (c *Client) open(ctx context.Context, method, path string, body any) (io.ReadCloser, error) {
	var encoded []byte
	if body != nil {
		var err error
		if encoded, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	if c.Comment != "" && method != http.MethodGet {
		query := req.URL.Query()
		query.Set("comment", c.Comment)
		req.URL.RawQuery = query.Encode()
	}
	maps.Copy(req.Header, c.header)
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, fmt.Errorf("no answer from Lockstep at %s: %w", c.base, errors.Unwrap(err))
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp.Body, nil
	}

	defer resp.Body.Close()
	return nil, c.errorOf(resp)
}

// errorOf decodes an answer with an error's status.
func (c *Client) errorOf(resp *http.Response) error {
	text, _ := io.ReadAll(io.LimitReader(resp.Body, maxBody))
	var reply errorReply
	switch e := &reply.Error; {
	case json.Unmarshal(text, &reply) != nil || e.Message == "":
		return unexpectedAnswer{c.base, resp.StatusCode, text}
	case e.Code != "":
		message := strings.Replace(e.Message, string(e.Code)+": ", "", 1)
		return &failure.Error{Code: e.Code, Message: message, Evidence: e.Evidence, Advice: e.Advice}
	}
	return statusError{resp.StatusCode, reply.Error.Message}
}

// unexpectedAnswer has an error's status, and not an error's body.
type unexpectedAnswer struct {
	from string
	code int
	body []byte
}

func (e unexpectedAnswer) Error() string {
	return fmt.Sprintf("%s answered %d %s: %.200s", e.from, e.code, http.StatusText(e.code), bytes.TrimSpace(e.body))
}

// IsRefusal reports whether the daemon has answered that it will not do as a client has asked.
func IsRefusal(err error) bool {
	refusal, ok := errors.AsType[statusError](err)
	return ok && refusal.status < http.StatusInternalServerError
}

// IsBadRequest is IsRefusal for what was asked, and not for who has asked.
func IsBadRequest(err error) bool { return hasStatus(err, http.StatusBadRequest, http.StatusNotFound) }

// IsNotFound is IsRefusal for a task that does not exist.
func IsNotFound(err error) bool { return hasStatus(err, http.StatusNotFound) }

// IsDenied is IsRefusal for who has asked.
func IsDenied(err error) bool { return hasStatus(err, http.StatusUnauthorized, http.StatusForbidden) }

func hasStatus(err error, statuses ...int) bool {
	refusal, ok := errors.AsType[statusError](err)
	return ok && slices.Contains(statuses, refusal.status)
}

// request makes a request, and decodes its answer.
func request[T any](ctx context.Context, c *Client, method, path string, body any) (reply T, err error) {
	if method == http.MethodGet {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, readTimeout)
		defer cancel()
	}
	answer, err := c.open(ctx, method, path, body)
	if err != nil {
		return reply, err
	}
	defer answer.Close()
	if err := json.NewDecoder(answer).Decode(&reply); err != nil {
		return reply, fmt.Errorf("the answer from %s is not Lockstep's: %w", c.base, err)
	}
	return reply, nil
}

// send makes a request whose answer says only whether it has worked.
func (c *Client) send(ctx context.Context, method, path string, body any) error {
	_, err := request[struct{}](ctx, c, method, path, body)
	return err
}

// plan makes a request that plans an existing task.
func (c *Client) plan(ctx context.Context, method, path string, body any) (*Inspection, error) {
	reply, err := request[Reply](ctx, c, method, path, body)
	return reply.Inspect, err
}

// await makes a request that causes a run, and waits for that run. query may be nil.
func (c *Client) await(ctx context.Context, method, path string, query url.Values, body any) (state.Run, error) {
	all := url.Values{"wait": {"true"}, "override": unlessZero(c.Override), "only": c.only}
	maps.Copy(all, query)
	reply, err := request[Reply](ctx, c, method, withQuery(path, all), body)
	if err != nil {
		return state.Run{}, err
	}
	if reply.Event == nil {
		return state.Run{}, fmt.Errorf("the answer from %s has no run", c.base)
	}
	reply.Event.Run.Error = reply.Event.Error
	return reply.Event.Run, nil
}

// withQuery adds any parameters to a path.
func withQuery(path string, query url.Values) string {
	if encoded := query.Encode(); encoded != "" {
		return path + "?" + encoded
	}
	return path
}

// unlessZero gives a parameter no value, and so leaves it out, if it is empty or false.
func unlessZero[T comparable](value T) []string {
	var zero T
	if value == zero {
		return nil
	}
	return []string{fmt.Sprint(value)}
}
