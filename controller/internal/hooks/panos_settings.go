package hooks

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"

	"github.com/hashicorp/go-version"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"golang.org/x/net/http/httpproxy"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/state"
)

// This file finds the firewall, and decides how far to trust it, as the panos provider does.

// systemCertDirs are where a Go program looks for certificates on Linux, unless SSL_CERT_DIR is set.
const systemCertDirs = "/etc/ssl/certs:/etc/pki/tls/certs"

// panosSettings are those of pango, the provider's client, by their names in its JSON file.
type panosSettings struct {
	Hostname string            `json:"hostname"`
	Port     int               `json:"port"`
	Protocol string            `json:"protocol"`
	Username string            `json:"username"`
	Password string            `json:"password"`
	APIKey   string            `json:"api_key"`
	Target   string            `json:"target"` // the serial number of a firewall behind Panorama
	Headers  map[string]string `json:"headers"`

	Verify     bool `json:"verify_certificate"`      // only version 1 reads it
	SkipVerify bool `json:"skip_verify_certificate"` // only version 2 does
}

// providerProcess is what a provider is given when Terraform starts it for a task.
type providerProcess struct {
	block   config.Provider
	dir     string
	taskEnv map[string]string // of all the task's providers, which share one environment
	ran     *state.Versions   // nil if they are not known
}

func (p providerProcess) getenv(name string) string {
	if value, set := p.taskEnv[name]; set {
		return value
	}
	return os.Getenv(name)
}

func (p providerProcess) argument(name string) string {
	if value, set := p.block.Args[name]; set {
		if text, err := convert.Convert(value, cty.String); err == nil && !text.IsNull() {
			return text.AsString()
		}
	}
	return ""
}

func (p providerProcess) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(p.dir, name)
}

// settings takes each from the arguments, the environment or the file, whichever
// has it first. To the provider, "", 0 and false are all the same as unset.
func (p providerProcess) settings() (s panosSettings, err error) {
	if name := cmp.Or(p.argument("auth_file"), p.argument("json_config_file")); name != "" {
		content, err := os.ReadFile(p.path(name))
		if err != nil {
			return s, err
		}
		if err := json.Unmarshal(content, &s); err != nil {
			return s, fmt.Errorf("%s: %w", p.path(name), err)
		}
	}
	s.Hostname = cmp.Or(p.argument("hostname"), p.getenv("PANOS_HOSTNAME"), s.Hostname)
	s.Protocol = cmp.Or(p.argument("protocol"), p.getenv("PANOS_PROTOCOL"), s.Protocol, "https")
	s.Username = cmp.Or(p.argument("username"), p.getenv("PANOS_USERNAME"), s.Username)
	s.Password = cmp.Or(p.argument("password"), p.getenv("PANOS_PASSWORD"), s.Password)
	s.APIKey = cmp.Or(p.argument("api_key"), p.getenv("PANOS_API_KEY"), s.APIKey)
	s.Target = cmp.Or(p.argument("target"), p.getenv("PANOS_TARGET"), s.Target)
	s.Verify = isTrue(p.argument("verify_certificate")) || isTrue(p.getenv("PANOS_VERIFY_CERTIFICATE")) || s.Verify
	s.SkipVerify = isTrue(p.argument("skip_verify_certificate")) || isTrue(p.getenv("PANOS_SKIP_VERIFY_CERTIFICATE")) || s.SkipVerify
	if s.Port, err = p.port(s.Port); err != nil {
		return s, err
	}
	if s.Headers, err = p.headers(s.Headers); err != nil {
		return s, err
	}
	if s.Hostname == "" || s.Username == "" {
		return s, errors.New("auto_commit needs the provider's hostname and username: as arguments, as PANOS_HOSTNAME and PANOS_USERNAME, or in its JSON file")
	}
	return s, nil
}

func isTrue(text string) bool {
	value, _ := strconv.ParseBool(text) // the provider has refused any other text
	return value
}

func (p providerProcess) port(inFile int) (int, error) {
	text := p.argument("port")
	if text == "" || text == "0" {
		text = cmp.Or(p.getenv("PANOS_PORT"), strconv.Itoa(inFile))
	}
	port, err := strconv.Atoi(text)
	if err != nil {
		return 0, fmt.Errorf("the provider's port %q is not a number", text)
	}
	return port, nil
}

func (p providerProcess) headers(inFile map[string]string) (map[string]string, error) {
	headers := map[string]string{}
	if value, set := p.block.Args["additional_headers"]; set {
		for path, v := range cty.DeepValues(value) { // JSON may have a list of one for a map
			if text, err := convert.Convert(v, cty.String); err == nil && len(path) > 0 && !text.IsNull() {
				if name, named := path[len(path)-1].(cty.GetAttrStep); named {
					headers[name.Name] = text.AsString()
				}
			}
		}
	}
	if text := p.getenv("PANOS_HEADERS"); len(headers) == 0 && text != "" && json.Unmarshal([]byte(text), &headers) != nil {
		return nil, errors.New("PANOS_HEADERS is not a JSON object of strings")
	}
	if len(headers) == 0 {
		return inFile, nil
	}
	return headers, nil
}

// majorVersion is that of the provider with which the run applied.
func (p providerProcess) majorVersion() (major int, known bool) {
	if p.ran == nil {
		return 0, false
	}
	for address, text := range p.ran.Providers {
		if !p.block.Configures(address) {
			continue
		}
		v, err := version.NewVersion(text)
		if err != nil || known { // two registries have a provider of this name
			return 0, false
		}
		major, known = v.Segments()[0], true
	}
	return major, known
}

// verifies reports whether the firewall's certificate is checked. Version 1 of the
// provider does that only on request, and version 2 unless it is told not to.
func (p providerProcess) verifies(s panosSettings) bool {
	switch major, known := p.majorVersion(); {
	case !known:
		return s.Verify || !s.SkipVerify // if either would
	case major >= 2:
		return !s.SkipVerify
	}
	// Version 1 ignores this variable, but whoever has set it to false wants the check.
	return s.Verify || !s.SkipVerify && p.getenv("PANOS_SKIP_VERIFY_CERTIFICATE") != ""
}

// roots returns the authorities that the provider trusts, or nil if they are the daemon's own.
func (p providerProcess) roots() *x509.CertPool {
	file, dirs := p.getenv("SSL_CERT_FILE"), p.getenv("SSL_CERT_DIR")
	if file+dirs == "" && os.Getenv("SSL_CERT_FILE")+os.Getenv("SSL_CERT_DIR") == "" {
		return nil
	}
	files := []string{p.path(file)}
	for _, dir := range filepath.SplitList(cmp.Or(dirs, systemCertDirs)) {
		entries, _ := os.ReadDir(p.path(dir)) // as in the provider, what can't be read is not trusted
		for _, entry := range entries {
			files = append(files, filepath.Join(p.path(dir), entry.Name()))
		}
	}
	pool := x509.NewCertPool()
	for _, name := range files {
		content, _ := os.ReadFile(name) // likewise
		pool.AppendCertsFromPEM(content)
	}
	return pool
}

// transport reaches the firewall through the provider's proxy, and with its trust.
func (p providerProcess) transport(s panosSettings) *http.Transport {
	proxies := httpproxy.Config{
		HTTPProxy:  cmp.Or(p.getenv("HTTP_PROXY"), p.getenv("http_proxy")),
		HTTPSProxy: cmp.Or(p.getenv("HTTPS_PROXY"), p.getenv("https_proxy")),
		NoProxy:    cmp.Or(p.getenv("NO_PROXY"), p.getenv("no_proxy")),
	}
	return &http.Transport{
		Proxy:           func(r *http.Request) (*url.URL, error) { return proxies.ProxyFunc()(r.URL) },
		TLSClientConfig: &tls.Config{RootCAs: p.roots(), InsecureSkipVerify: !p.verifies(s)}, //nolint:gosec // as the provider does
	}
}
