package afterapply

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

const jobPoll = 500 * time.Millisecond

// firewall is a client of PAN-OS's XML API.
type firewall struct {
	url     string
	key     string
	target  string // the serial number of a firewall behind Panorama
	headers map[string]string
	client  *http.Client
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
func commit(ctx context.Context, p config.Provider, task string, output io.Writer) error {
	setting, headers, err := settings(p)
	if err != nil {
		return err
	}
	host, user := setting("hostname"), setting("username")
	if host == "" || user == "" {
		return errors.New("auto_commit needs the provider's hostname and username, or PANOS_HOSTNAME and PANOS_USERNAME")
	}
	if port := setting("port"); port != "" && port != "0" {
		host = net.JoinHostPort(host, port)
	}
	// As in the provider, version 1 verifies only on request and version 2 unless told not to.
	verify, _ := strconv.ParseBool(setting("verify_certificate"))
	if skip, err := strconv.ParseBool(setting("skip_verify_certificate")); err == nil {
		verify = !skip
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{InsecureSkipVerify: !verify}} //nolint:gosec // see above
	defer transport.CloseIdleConnections()
	f := &firewall{
		url: cmp.Or(setting("protocol"), "https") + "://" + host + "/api/", key: setting("api_key"), target: setting("target"), headers: headers,
		client: &http.Client{Transport: transport, Timeout: time.Minute},
	}
	if f.key == "" {
		granted, err := f.call(ctx, url.Values{"type": {"keygen"}, "user": {user}, "password": {setting("password")}})
		if err != nil {
			return err
		}
		f.key = granted.Result.Key
	}

	command, err := xml.Marshal(struct {
		XMLName     xml.Name `xml:"commit"`
		Description string   `xml:"description"`
		Admin       string   `xml:"partial>admin>member"`
	}{Description: "Lockstep: task " + task, Admin: user})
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
		return nil // no job is how the API says so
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
	if f.key != "" {
		form.Set("key", f.key)
	}
	if f.target != "" && form.Get("type") != "keygen" { // the key is Panorama's own
		form.Set("target", f.target)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, f.url, strings.NewReader(form.Encode()))
	if err != nil {
		return answer{}, err
	}
	for name, value := range f.headers {
		req.Header.Set(name, value)
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	resp, err := f.client.Do(req)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	var a answer
	if err := xml.NewDecoder(io.LimitReader(resp.Body, 4<<20)).Decode(&a); err != nil {
		return answer{}, fmt.Errorf("the answer (%s) is not PAN-OS's XML: %w", resp.Status, err)
	}
	if a.Status != "success" {
		return answer{}, fmt.Errorf("PAN-OS refused the %s request (%s): %s", form.Get("type"), resp.Status, cmp.Or(a.Message.String(), a.Result.Message.String()))
	}
	return a, nil
}

// settings looks a setting up as the provider does: in its arguments, then in
// the environment, then in its JSON file.
func settings(p config.Provider) (setting func(name string) string, headers map[string]string, err error) {
	var file map[string]any
	setting = func(name string) string {
		if value, set := p.Args[name]; set {
			if text, err := convert.Convert(value, cty.String); err == nil && !text.IsNull() {
				return text.AsString()
			}
		}
		variable := "PANOS_" + strings.ToUpper(name)
		if text := cmp.Or(p.TaskEnv[variable], os.Getenv(variable)); text != "" || file[name] == nil {
			return text
		}
		return fmt.Sprint(file[name])
	}
	if path := setting("json_config_file"); path != "" {
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, nil, err
		}
		if err := json.Unmarshal(content, &file); err != nil {
			return nil, nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	headers, err = additionalHeaders(p, file["additional_headers"])
	return setting, headers, err
}

// additionalHeaders looks in the same places, for a map.
func additionalHeaders(p config.Provider, inFile any) (headers map[string]string, err error) {
	if value, set := p.Args["additional_headers"]; set && !value.IsNull() {
		headers = map[string]string{}
		for path, v := range cty.DeepValues(value) { // JSON may have a list of one for a map
			if text, err := convert.Convert(v, cty.String); err == nil && len(path) > 0 && !text.IsNull() {
				if name, named := path[len(path)-1].(cty.GetAttrStep); named {
					headers[name.Name] = text.AsString()
				}
			}
		}
		return headers, nil
	}
	encoded, _ := json.Marshal(inFile) // it came from JSON
	for _, variable := range []string{"PANOS_ADDITIONAL_HEADERS", "PANOS_HEADERS"} {
		if text := cmp.Or(p.TaskEnv[variable], os.Getenv(variable)); text != "" {
			encoded = []byte(text)
		}
	}
	if json.Unmarshal(encoded, &headers) != nil {
		return nil, errors.New("the provider's additional headers are not a JSON object of strings")
	}
	return headers, nil
}
