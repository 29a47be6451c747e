package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	maxBody = 1 << 20
	// writeTimeout is how long a caller may take to read an answer.
	writeTimeout = time.Minute
)

// call is one request, and the means to answer it.
type call struct {
	http.ResponseWriter
	*http.Request
	id         string
	caller     string // who is asking, for the record
	role       role
	team       team
	statusOnly string    // if set, why the caller gets only health, status and metrics
	fromMember bool      // the sender has proved that it is a member of the cluster
	action     string    // for the audit; empty for a read
	act        state.Act // for the audit: what the request itself does not say
	recorded   bool
	body       []byte // kept, since a request may be made of one member after another
}

// statusError is a refusal with its HTTP status.
type statusError struct {
	status  int
	message string
}

func (e statusError) Error() string { return e.message }

func badRequest(format string, args ...any) error {
	return statusError{http.StatusBadRequest, fmt.Sprintf(format, args...)}
}

func (s *Server) fail(c *call, err error) {
	code := http.StatusInternalServerError
	if refusal, ok := errors.AsType[statusError](err); ok {
		code = refusal.status
	} else if errors.Is(err, controller.ErrNotFound) {
		code = http.StatusNotFound
	} else if errors.Is(err, controller.ErrRefused) {
		code = http.StatusBadRequest
	}
	body := errorBody{Message: s.Redactor.String(err.Error())}
	if known, ok := errors.AsType[*failure.Error](err); ok {
		known = s.Redactor.Error(known)
		body.Code, body.Evidence, body.Advice = known.Code, known.Evidence, known.Advice
	}
	_ = c.send(code, errorReply{Error: body, RequestID: c.id})
}

func (c *call) send(code int, body any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	c.setHeader("Content-Type", "application/json")
	_ = http.NewResponseController(c.ResponseWriter).SetWriteDeadline(time.Now().Add(writeTimeout))
	c.WriteHeader(code)
	_, _ = c.ResponseWriter.Write(append(encoded, '\n')) // the caller has gone
	return nil
}

func (c *call) reply(code int, r Reply) error {
	r.RequestID = c.id
	return c.send(code, r)
}

// sendUnless answers 200, unless there is an error to return.
func (c *call) sendUnless(err error, body any) error {
	if err != nil {
		return err
	}
	return c.send(http.StatusOK, body)
}

// replyUnless is sendUnless for a Reply, which gets the request's ID.
func (c *call) replyUnless(err error, r Reply) error {
	r.RequestID = c.id
	return c.sendUnless(err, r)
}

func (c *call) setHeader(name, value string) { c.ResponseWriter.Header().Set(name, value) }

// clearWriteDeadline lifts the limit on how long an answer may take.
func (c *call) clearWriteDeadline() {
	_ = http.NewResponseController(c.ResponseWriter).SetWriteDeadline(time.Time{})
}

func (c *call) readBody() (err error) {
	c.body, err = io.ReadAll(http.MaxBytesReader(c.ResponseWriter, c.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return statusError{http.StatusRequestEntityTooLarge, "the request's body is larger than the limit of 1 MiB"}
	}
	if err == nil {
		c.body, err = config.DecodeText(c.body) // it may be a file, sent as it was saved
	}
	if err != nil {
		return badRequest("reading the request: %v", err)
	}
	return nil
}

// decode reads a JSON body strictly. An empty one leaves into as it is.
func (c *call) decode(into any) error {
	decoder := json.NewDecoder(bytes.NewReader(c.body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil && !errors.Is(err, io.EOF) {
		return badRequest("the request's body is not the JSON that this route takes: %v", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return badRequest("the request's body goes on after its JSON value")
	}
	return nil
}

// option returns a query parameter that is empty or one of choices.
func (c *call) option(name string, choices ...string) (string, error) {
	value := strings.ToLower(c.URL.Query().Get(name))
	if value != "" && !slices.Contains(choices, value) {
		return "", badRequest("the parameter %s is one of %s, not %q", name, strings.Join(choices, ", "), value)
	}
	return value, nil
}

func (c *call) flag(name string) (bool, error) {
	value, err := c.option(name, "true", "false")
	return value == "true", err
}

// labels reads the parameter label, which may be repeated.
func (c *call) labels() (map[string]string, error) {
	labels, err := config.ParseLabels(c.URL.Query()["label"])
	if err != nil {
		return nil, badRequest("%v", err)
	}
	return labels, nil
}

// limit reads the parameter that bounds a list.
func (c *call) limit(fallback int) (int, error) {
	text := c.URL.Query().Get("limit")
	if text == "" {
		return fallback, nil
	}
	limit, err := strconv.Atoi(text)
	if err != nil || limit < 1 {
		return 0, badRequest("the parameter limit is a whole number above 0, not %q", text)
	}
	return limit, nil
}

func (c *call) previews() bool { return strings.EqualFold(c.URL.Query().Get("run"), runInspect) }
