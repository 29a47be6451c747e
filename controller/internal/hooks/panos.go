package hooks

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

const jobPoll = 500 * time.Millisecond

// firewall is a client of PAN-OS's XML API.
type firewall struct {
	panosSettings
	client *http.Client
}

func (f *firewall) url() string {
	if f.Port == 0 {
		return fmt.Sprintf("%s://%s/api/", f.Protocol, f.Hostname)
	}
	return fmt.Sprintf("%s://%s:%d/api/", f.Protocol, f.Hostname, f.Port)
}

type answer struct {
	Status  string `xml:"status,attr"`
	Message markup `xml:"msg"`
	Result  struct {
		Key     string `xml:"key"`
		Message markup `xml:"msg"`
		Job     struct {
			ID      string `xml:",chardata"` // in the answer to a commit
			Status  string `xml:"status"`
			Result  string `xml:"result"`
			Details markup `xml:"details"`
		} `xml:"job"`
	} `xml:"result"`
}

// markup is an element that holds text, or lines of it.
type markup struct {
	Inner string `xml:",innerxml"`
}

var tags = regexp.MustCompile(`<!\[CDATA\[|\]\]>|<[^>]*>`)

func (m markup) String() string {
	return strings.Join(strings.Fields(tags.ReplaceAllString(m.Inner, " ")), " ")
}

// commit commits the changes of the provider's user, and waits for the job.
func commit(ctx context.Context, provider providerProcess, task string, output io.Writer) error {
	settings, err := provider.settings()
	if err != nil {
		return err
	}
	f := &firewall{panosSettings: settings, client: &http.Client{
		Transport: provider.transport(settings), Timeout: time.Minute,
		// A redirect could take the password to another host, or off TLS.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	defer f.client.CloseIdleConnections()
	if err := f.commit(ctx, task, output); err != nil {
		return errors.New(f.masked(err.Error()))
	}
	return nil
}

// masked hides what the firewall or a proxy may repeat in an answer. The daemon
// does not know the secrets in the provider's file, nor a key that was made here.
func (f *firewall) masked(text string) string {
	secrets := redact.New()
	secrets.Add(f.Password, f.APIKey)
	secrets.Add(slices.Collect(maps.Values(f.Headers))...)
	return secrets.String(text)
}

func (f *firewall) commit(ctx context.Context, task string, output io.Writer) error {
	if f.APIKey == "" {
		granted, err := f.call(ctx, url.Values{"type": {"keygen"}, "user": {f.Username}, "password": {f.Password}})
		if err != nil {
			return err
		}
		f.APIKey = granted.Result.Key
	}

	command, err := xml.Marshal(struct {
		XMLName     xml.Name `xml:"commit"`
		Description string   `xml:"description"`
		Admin       string   `xml:"partial>admin>member"`
	}{Description: "Lockstep: task " + task, Admin: f.Username})
	if err != nil {
		return err
	}
	queued, err := f.call(ctx, url.Values{"type": {"commit"}, "action": {"partial"}, "cmd": {string(command)}})
	if err != nil {
		return err
	}
	job, err := strconv.Atoi(strings.TrimSpace(queued.Result.Job.ID))
	if err != nil {
		fmt.Fprintln(output, "PAN-OS: nothing to commit")
		return nil //nolint:nilerr // no job is how the API says so
	}
	fmt.Fprintf(output, "PAN-OS: waiting for commit job %d\n", job)
	return f.await(ctx, job)
}

func (f *firewall) await(ctx context.Context, id int) error {
	for {
		shown, err := f.call(ctx, url.Values{"type": {"op"}, "cmd": {fmt.Sprintf("<show><jobs><id>%d</id></jobs></show>", id)}})
		if err != nil {
			return err
		}
		switch job := shown.Result.Job; {
		case job.Status == "FIN" && job.Result == "OK":
			return nil
		case job.Status == "FIN":
			return fmt.Errorf("job %d ended as %s: %s", id, job.Result, job.Details)
		}
		if !wait.Sleep(ctx, jobPoll) {
			return ctx.Err()
		}
	}
}

// call posts a form, which keeps the key and the password out of every URL.
func (f *firewall) call(ctx context.Context, form url.Values) (answer, error) {
	if f.APIKey != "" {
		form.Set("key", f.APIKey)
	}
	if f.Target != "" && form.Get("type") != "keygen" { // the key is Panorama's own
		form.Set("target", f.Target)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, f.url(), strings.NewReader(form.Encode()))
	if err != nil { // it quotes the URL, which may have a password
		return answer{}, errors.New("the provider's protocol, hostname and port do not make a URL")
	}
	for name, value := range f.Headers {
		req.Header.Set(name, value)
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	resp, err := f.client.Do(req)
	if err != nil {
		return answer{}, explainRequest(err)
	}
	defer resp.Body.Close()
	if to, err := resp.Location(); err == nil && resp.StatusCode/100 == 3 {
		return answer{}, fmt.Errorf("the answer is a redirect to %s://%s, which is not followed: give the provider the firewall's own address", to.Scheme, to.Host)
	}
	var a answer
	if err := xml.NewDecoder(io.LimitReader(resp.Body, 4<<20)).Decode(&a); err != nil {
		return answer{}, fmt.Errorf("the answer (%s) is not PAN-OS's XML: %w", resp.Status, err)
	}
	if a.Status != "success" {
		return answer{}, fmt.Errorf("PAN-OS refused the %s request (%s): %s", form.Get("type"), resp.Status, cmp.Or(a.Message.String(), a.Result.Message.String()))
	}
	return a, nil
}

// explainRequest leaves out the URL, in which a hostname may have brought credentials.
func explainRequest(err error) error {
	if untrusted, is := errors.AsType[*tls.CertificateVerificationError](err); is {
		return fmt.Errorf("%w; name the firewall's CA with SSL_CERT_FILE in the provider's task_env", untrusted)
	}
	if failed, is := errors.AsType[*url.Error](err); is {
		return failed.Err
	}
	return err
}
