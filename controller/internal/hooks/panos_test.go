package hooks

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

var official = config.RequiredProvider{Source: "PaloAltoNetworks/panos"}

// ranWith is a run that had a version of the provider, and version 1 of another.
func ranWith(version string) state.Run {
	if version == "" {
		return state.Run{}
	}
	return state.Run{Versions: state.NewVersions("", nil, map[string]string{
		"registry.terraform.io/paloaltonetworks/panos": version, "registry.terraform.io/other/panos": "1.0.0",
	})}
}

// The firewall here is a stand-in, written from the XML API's documentation.
func TestPanosCommit(t *testing.T) {
	const (
		queued  = `<response status="success" code="19"><result><msg><line>Commit job enqueued with jobid 7</line></msg><job>7</job></result></response>`
		nothing = `<response status="success" code="19"><msg>There are no changes to commit.</msg></response>`
		locked  = `<response status="error"><msg><line>Config is locked by bob</line></msg></response>`
	)
	for _, c := range []struct{ name, password, commit, result, want string }{
		{"success", "right", queued, "OK", ""},
		{"nothing to commit", "right", nothing, "", ""},
		{"the job fails", "right", queued, "FAIL", "job 7 ended as FAIL: rule 3 is invalid"},
		{"refused", "right", locked, "", "Config is locked by bob"},
		{"wrong password", "wrong", "", "", "Invalid Credential"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var commands testenv.Buffer
			server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprintln(&commands, r.URL.RawQuery+r.PostFormValue("action"), r.PostFormValue("cmd"))
				switch kind := r.PostFormValue("type"); {
				case kind == "keygen" && r.PostFormValue("password") == "right":
					fmt.Fprint(w, `<response status="success"><result><key>KEY</key></result></response>`)
				case r.PostFormValue("key") != "KEY":
					http.Error(w, `<response status="error" code="403"><result><msg>Invalid Credential</msg></result></response>`, http.StatusForbidden)
				case r.PostFormValue("target") != "0071" || r.Header.Get("X-Team") != "edge":
					fmt.Fprint(w, `<response status="error"><msg>this is Panorama</msg></response>`)
				case kind == "commit":
					fmt.Fprint(w, c.commit)
				case strings.Count(commands.String(), "<jobs>") == 1:
					fmt.Fprint(w, `<response status="success"><result><job><id>7</id><status>ACT</status><result>PEND</result></job></result></response>`)
				default:
					fmt.Fprintf(w, `<response status="success"><result><job><id>7</id><status>FIN</status><result>%s</result>
<details><line>rule 3 is invalid</line></details></job></result></response>`, c.result)
				}
			}))
			defer server.Close()

			provider := config.Provider{
				Name: "panos", Required: official, AutoCommit: true, TaskEnv: map[string]string{"PANOS_USERNAME": "a<b", "PANOS_TARGET": "0071", "PANOS_HEADERS": `{"X-Team": "edge"}`},
				Args: map[string]cty.Value{"hostname": cty.StringVal(server.Listener.Addr().String()), "password": cty.StringVal(c.password)},
			}
			err := AfterApply(t.Context(), config.Task{Name: "fw"}, []config.Provider{provider}, ranWith("1.11.1"), io.Discard)
			if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
				t.Fatalf("got %v, want %q", err, c.want)
			}
			want := "\npartial <commit><description>Lockstep: task fw</description><partial><admin><member>a&lt;b</member></admin></partial></commit>"
			if sent := commands.String(); c.commit != "" && !strings.Contains(sent, want) || c.result != "" && strings.Count(sent, "<id>7</id>") != 2 {
				t.Errorf("the firewall got:\n%s", sent)
			}
		})
	}
}
