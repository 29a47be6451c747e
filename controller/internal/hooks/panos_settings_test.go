package hooks

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

type texts = map[string]string

// panosBlock has the arguments, and a file creds.json in the folder that it returns.
func panosBlock(t *testing.T, arguments texts, file string) (block config.Provider, dir string) {
	block = config.Provider{Name: "panos", Required: official, AutoCommit: true, Args: map[string]cty.Value{}}
	for name, text := range arguments {
		block.Args[name] = cty.StringVal(text)
	}
	dir = t.TempDir()
	testenv.Must(t, os.WriteFile(filepath.Join(dir, "creds.json"), []byte(file), 0o600))
	return block, dir
}

func TestTheCommitTrustsNoMoreThanTheProvider(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		fmt.Fprint(w, `<response status="success"><result><key>KEY</key></result></response>`)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})

	const verify, skip = "PANOS_VERIFY_CERTIFICATE", "PANOS_SKIP_VERIFY_CERTIFICATE"
	for _, c := range []struct {
		version   string
		arguments texts
		env       texts
		file      string
		trusts    bool
	}{
		{version: "1.11.1", trusts: true},
		{version: "1.11.1", arguments: texts{"verify_certificate": "true"}, env: texts{skip: "true"}},
		{version: "1.11.1", arguments: texts{"verify_certificate": "false"}, env: texts{verify: "1"}},
		{version: "1.11.1", arguments: texts{"json_config_file": "creds.json"}, env: texts{verify: "false"}, file: `{"verify_certificate": true}`},
		{version: "1.11.1", env: texts{skip: "false"}},
		{version: "2.0.0-rc.1"},
		{version: "10.0.0"},
		{version: "2.0.5", env: texts{verify: "false"}},
		{version: "2.0.5", arguments: texts{"skip_verify_certificate": "true"}, env: texts{verify: "true"}, trusts: true},
		{version: "2.0.5", arguments: texts{"skip_verify_certificate": "false"}, env: texts{skip: "true"}, trusts: true},
		{version: "2.0.5", arguments: texts{"auth_file": "creds.json"}, file: `{"skip_verify_certificate": true}`, trusts: true},
		{version: "2.0.5", env: texts{"PANOS_JSON_CONFIG_FILE": "creds.json"}, file: `{"skip_verify_certificate": true}`},
		{version: "2.0.5", env: texts{"SSL_CERT_FILE": "ca.pem"}, trusts: true},
		{version: "2.0.5", env: texts{"SSL_CERT_DIR": "absent:."}, trusts: true},
		{version: "2.0.5", env: texts{"SSL_CERT_FILE": "absent.pem"}},
		{},
		{env: texts{verify: "false"}},
		{env: texts{skip: "true", verify: "true"}},
		{env: texts{skip: "true"}, trusts: true},
	} {
		block, dir := panosBlock(t, c.arguments, c.file)
		block.TaskEnv = texts{"PANOS_HOSTNAME": server.Listener.Addr().String(), "PANOS_USERNAME": "sync", "PANOS_PASSWORD": "the-password"}
		testenv.Must(t, os.WriteFile(filepath.Join(dir, "ca.pem"), authority, 0o600))
		requests.Store(0)
		err := AfterApply(t.Context(), config.Task{WorkingDir: dir}, []config.Provider{block, {Name: "other", TaskEnv: c.env}}, ranWith(c.version), io.Discard)
		refused := requests.Load() == 0 && strings.Contains(fmt.Sprint(err), "failed to verify certificate")
		if c.trusts && err != nil || !c.trusts && !refused {
			t.Errorf("%+v: %d requests, and %v", c, requests.Load(), err)
		}
	}
}

func TestSettingsComeFromArgumentsThenEnvironmentThenFile(t *testing.T) {
	t.Setenv("PANOS_USERNAME", "daemon")
	t.Setenv("PANOS_TARGET", "daemon")
	for _, fileArgument := range []string{"auth_file", "json_config_file"} {
		block, dir := panosBlock(t, texts{fileArgument: "creds.json", "hostname": "argument", "password": "", "port": "0"},
			`{"hostname": "file", "username": "file", "password": "file", "api_key": "file", "target": "file", "port": 8443, "headers": {"X": "file"}}`)
		taskEnv := texts{"PANOS_HOSTNAME": "task", "PANOS_PASSWORD": "task", "PANOS_TARGET": "", "PANOS_HEADERS": "{}"}
		got, err := providerProcess{block: block, dir: dir, taskEnv: taskEnv}.settings()
		testenv.Must(t, err)
		want := panosSettings{
			Hostname: "argument", Password: "task", Username: "daemon", APIKey: "file", Target: "file", Port: 8443, Protocol: "https", Headers: texts{"X": "file"},
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("with %s (-want +got):\n%s", fileArgument, diff)
		}
	}
}

func TestTheCommitKeepsItsSecrets(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") }))
	defer elsewhere.Close()
	for want, answer := range map[string]http.HandlerFunc{
		"redirect to " + elsewhere.URL + ",": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, elsewhere.URL+"/?session=secret-session", http.StatusTemporaryRedirect)
		},
		"no (redacted) (redacted)": func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, `<response status="error"><msg>no %s %s</msg></response>`, r.PostFormValue("password"), r.Header.Get("X"))
		},
		"bad key (redacted)": func(w http.ResponseWriter, r *http.Request) {
			if r.PostFormValue("type") == "keygen" {
				fmt.Fprint(w, `<response status="success"><result><key>secret-key</key></result></response>`)
			} else {
				fmt.Fprintf(w, `<response status="error"><msg>bad key %s</msg></response>`, r.PostFormValue("key"))
			}
		},
	} {
		server := httptest.NewServer(answer)
		block, dir := panosBlock(t, texts{"auth_file": "creds.json", "hostname": server.Listener.Addr().String()},
			`{"protocol": "http", "username": "sync", "password": "secret-password", "headers": {"X": "secret-header"}}`)
		said := fmt.Sprint(AfterApply(t.Context(), config.Task{WorkingDir: dir}, []config.Provider{block}, ranWith("2.0.5"), io.Discard))
		if !strings.Contains(said, want) || strings.Contains(said, "secret-") {
			t.Errorf("the error is %q; want %q, and no secret", said, want)
		}
		server.Close()
	}
}

func TestTheCommitGoesByTheTasksProxy(t *testing.T) {
	transport := providerProcess{taskEnv: texts{"HTTPS_PROXY": "http://proxy.example:3128", "NO_PROXY": "near.example"}}.transport(panosSettings{})
	for host, want := range (texts{"far.example": "http://proxy.example:3128", "near.example": "<nil>"}) {
		proxy, err := transport.Proxy(httptest.NewRequestWithContext(t.Context(), http.MethodPost, "https://"+host, nil))
		if fmt.Sprint(proxy) != want || err != nil {
			t.Errorf("the proxy for %s is %v, with %v", host, proxy, err)
		}
	}
}
