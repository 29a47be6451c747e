// Package notify tells webhooks and Slack when a task's condition changes.
package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

const (
	maxQueued = 2 * config.MaxTasks
	retryFor  = 15 * time.Minute
)

// The kinds of event.
const (
	Failed    = "failed"
	Recovered = "recovered"
	Held      = "held"
	Drifted   = "drifted"
	Restored  = "restored" // which is about no one task
)

// Event is a change in a task's condition, and the body that a webhook gets.
type Event struct {
	Kind    string       `json:"event"`
	Task    string       `json:"task"`
	RunID   string       `json:"run_id"`
	Time    time.Time    `json:"time"`
	Code    failure.Code `json:"code,omitempty"`
	Message string       `json:"message"`
	Advice  string       `json:"advice,omitempty"`
	Link    string       `json:"link,omitempty"`
}

// Notifier delivers events in order to each destination, and independently of the others.
type Notifier struct {
	baseURL string // of the dashboard's server; empty if there is none
	log     hclog.Logger
	client  *http.Client
	ctx     context.Context
	cancel  context.CancelFunc
	sending sync.WaitGroup

	mu           sync.Mutex
	destinations []config.Notify
	queues       map[string][]delivery // by URL; there while a goroutine is emptying it
}

type delivery struct {
	to    config.Notify
	event Event
}

// New returns a Notifier with no destinations yet.
func New(baseURL string, log hclog.Logger) *Notifier {
	ctx, cancel := context.WithCancel(context.Background())
	return &Notifier{
		baseURL: baseURL, log: log, ctx: ctx, cancel: cancel,
		client: &http.Client{Timeout: 10 * time.Second, CheckRedirect: onlyWithBody}, queues: map[string][]delivery{},
	}
}

// onlyWithBody follows a redirect that repeats the POST. Any other would deliver nothing, and look like a success.
func onlyWithBody(next *http.Request, earlier []*http.Request) error {
	if next.Method != http.MethodPost || len(earlier) > 5 {
		return http.ErrUseLastResponse
	}
	next.Header.Del("Referer") // the first URL is a secret
	return nil
}

// Configure sets the destinations of later events.
func (n *Notifier) Configure(destinations []config.Notify) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.destinations = destinations
}

// Send queues an event, and never blocks.
func (n *Notifier) Send(e Event) {
	if e.Time = time.Now().UTC(); n.baseURL != "" && e.Task != "" {
		e.Link = n.baseURL + "/ui/#/tasks/" + url.PathEscape(e.Task) + "/runs/" + e.RunID
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, to := range n.destinations {
		queue, active := n.queues[to.URL]
		switch {
		case !slices.Contains(to.Events, e.Kind):
		case len(queue) >= maxQueued:
			n.log.Warn("a notification was dropped: too many are waiting", "to", to.Kind, "task", e.Task)
		default:
			if n.queues[to.URL] = append(queue, delivery{to, e}); !active {
				n.sending.Go(func() { n.drain(to.URL) })
			}
		}
	}
}

// Close gives what is queued a little time to be delivered.
func (n *Notifier) Close(patience time.Duration) {
	defer time.AfterFunc(patience, n.cancel).Stop()
	n.sending.Wait()
	n.cancel()
}

func (n *Notifier) drain(key string) {
	for {
		n.mu.Lock()
		queue := n.queues[key]
		if len(queue) == 0 {
			delete(n.queues, key)
			n.mu.Unlock()
			return
		}
		n.queues[key] = queue[1:]
		n.mu.Unlock()

		d := queue[0]
		_, err := backoff.Retry(n.ctx, func() (struct{}, error) { return struct{}{}, n.post(d) }, backoff.WithMaxElapsedTime(retryFor))
		if err != nil {
			n.log.Warn("a notification could not be delivered", "to", d.to.Kind, "task", d.event.Task, "event", d.event.Kind, "error", err)
		}
	}
}

// post's error never holds the URL, which is the destination's only secret.
func (n *Notifier) post(d delivery) error {
	var payload any = d.event
	if d.to.Kind == "slack" {
		payload = map[string]string{"text": slackText(d.event)}
	}
	body, err := json.Marshal(payload)
	if err != nil {
		return backoff.Permanent(err)
	}
	req, err := http.NewRequestWithContext(n.ctx, http.MethodPost, d.to.URL, bytes.NewReader(body))
	if err != nil {
		return backoff.Permanent(errors.New("the URL is not valid"))
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := n.client.Do(req)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer resp.Body.Close()
	switch code := resp.StatusCode; {
	case code < http.StatusMultipleChoices:
		return nil
	case code >= http.StatusInternalServerError, code == http.StatusTooManyRequests, code == http.StatusRequestTimeout:
		err := fmt.Errorf("the answer was %d", code)
		if pause := retryAfter(resp.Header.Get("Retry-After")); pause > 0 {
			return errors.Join(err, &backoff.RetryAfterError{Duration: pause})
		}
		return err
	case code < http.StatusBadRequest:
		return backoff.Permanent(fmt.Errorf("the answer was a redirect (%d), which would lose the message; put its target in the url", code))
	default:
		return backoff.Permanent(fmt.Errorf("the answer was %d", code))
	}
}

// retryAfter reads the header of that name: seconds, or a date.
func retryAfter(value string) time.Duration {
	if date, err := http.ParseTime(value); err == nil {
		return time.Until(date)
	}
	seconds, _ := strconv.ParseUint(value, 10, 32)
	return time.Duration(seconds) * time.Second
}

// slackEscape keeps an error's text from becoming a link or a mention.
var slackEscape = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

func slackText(e Event) string {
	headline := map[string]string{Failed: "is failing", Recovered: "has recovered", Held: "is held", Drifted: "has drifted"}[e.Kind]
	text := fmt.Sprintf("Lockstep task *%s* %s", e.Task, headline)
	if e.Kind == Restored {
		text = "Lockstep has restored its states"
	}
	if e.Code != "" {
		text += fmt.Sprintf(" (`%s`)", e.Code)
	}
	text = strings.TrimSpace(text + "\n" + slackEscape.Replace(e.Message+"\n"+e.Advice))
	if e.Link != "" {
		text += "\n<" + e.Link + "|Open the run>"
	}
	return text
}
