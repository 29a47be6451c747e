package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/lockstep-sync/lockstep/daemon"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var must = testenv.Must

// shell runs command lines in an empty folder, against a stand-in for the daemon's API.
type shell struct {
	t      *testing.T
	server *httptest.Server
	stdin  string
	isTTY  bool

	mu      sync.Mutex
	changes []string    // each request that is no GET, as "METHOD URL BODY"
	header  http.Header // of the last request
}

// newShell takes the API's answers, by the pattern of their route. One that is an error gets the status 409.
func newShell(t *testing.T, answers map[string]string) *shell {
	routes := http.NewServeMux()
	for pattern, answer := range answers {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
			if strings.HasPrefix(answer, `{"error"`) {
				w.WriteHeader(http.StatusConflict)
			}
			fmt.Fprint(w, answer)
		})
	}
	sh := &shell{t: t}
	sh.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sh.record(r)
		routes.ServeHTTP(w, r)
	}))
	t.Cleanup(sh.server.Close)
	t.Chdir(t.TempDir())
	t.Setenv("CTS_ADDRESS", sh.server.URL)
	t.Setenv("CONSUL_HTTP_ADDR", sh.server.URL)
	return sh
}

func (sh *shell) record(r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a short one fails the comparison
	sh.mu.Lock()
	defer sh.mu.Unlock()
	sh.header = r.Header
	if r.Method != http.MethodGet {
		sh.changes = append(sh.changes, strings.TrimSpace(fmt.Sprintf("%s %s %s", r.Method, r.URL, body)))
	}
}

// run runs a line, which must end with the given exit code.
func (sh *shell) run(code int, line string) (stdout, stderr string) {
	sh.t.Helper()
	var out, errs bytes.Buffer
	term := &terminal{stdin: strings.NewReader(sh.stdin), stdout: &out, stderr: &errs, interactive: sh.isTTY}
	if got := execute(sh.t.Context(), term, strings.Fields(line)); got != code {
		sh.t.Fatalf("lockstep %s exited %d, want %d:\n%s%s", line, got, code, &out, &errs)
	}
	return out.String(), errs.String()
}

func (sh *shell) write(name, content string) {
	must(sh.t, os.WriteFile(name, []byte(content), 0o600))
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

// The codes are spelled as numbers, since scripts depend on those.
func TestALineThatMakesNoSenseIsRefusedBeforeAnythingIsAsked(t *testing.T) {
	for _, c := range []struct {
		line      string
		code      int
		complaint string
	}{
		{"", 13, "no configuration"},
		{"start", 13, "no configuration"},
		{"-once", 13, "no configuration"},
		{"task run", 13, "missing argument NAME"},
		{"state rollback web", 13, "missing argument SERIAL"},
		{"task create", 13, "-task-file is required"},
		{"pause", 13, "-reason is required"},

		{"nonsense", 14, `no command "nonsense"`},
		{"task nonsense", 14, "see `lockstep task -help`"},
		{"start -nonsense", 14, "See `lockstep start -help`"},
		{"task run web db", 14, `unexpected argument "db"`},
		{"start -task web", 14, "go with -once or -inspect"},
		{"start -once -detailed-exitcode", 14, "goes with -inspect"},
		{"start -once -inputs data.json", 14, "goes with -inspect"},
		{"start -inspect -on-state-conflict fresh", 14, "goes with -once"},
		{"start -once -on-state-conflict newest", 14, "restore or fresh"},
		{"state rollback web latest", 14, `"latest" is no serial`},
		{"task list -label team", 14, "team"},
		{"pause -reason work -for soon", 14, "-for"},
		{"status -http-addr ftp://127.0.0.1", 14, "not an http or https URL"},
		{"status -client-key key.pem", 14, "-client-key needs -client-cert"},
		{"status -client-cert missing.pem", 14, "missing.pem"},

		{"validate -config-file missing.hcl", 15, "missing.hcl"},
	} {
		t.Run(c.line, func(t *testing.T) {
			sh := newShell(t, nil)
			stdout, stderr := sh.run(c.code, c.line)
			contains(t, stderr, "Error: ", c.complaint)
			testenv.Equal(t, "stdout", stdout, "")
			testenv.Equal(t, "the last request", sh.header, nil)
		})
	}
}

func TestTheDaemonsErrorsHaveTheirExitCodes(t *testing.T) {
	for want, err := range map[int]error{
		11: errors.New("any other"),
		12: &daemon.Error{Kind: daemon.Interrupted},
		14: &daemon.Error{Kind: daemon.NoSuchTask},
		15: &daemon.Error{Kind: daemon.BadSetup},
		16: &daemon.Error{Kind: daemon.NoEngine},
	} {
		testenv.Equal(t, "exit code", exitCode(errors.Join(err)), want)
	}
}

func TestAScriptThatAsksForJSONGetsOneDocumentWhateverFails(t *testing.T) {
	sh := newShell(t, map[string]string{"/v1/tasks/web/run": `{"error": {"code": "consul_unreachable", "message": "no leader"}}`})
	for line, code := range map[string]int{
		"nonsense -json": 14, "start -nonsense -json": 14, "start -json": 14, "start -once -json": 13, "task run -json": 13, "task run web -json": 11, "status -json": 11,
	} {
		stdout, _ := sh.run(code, line)
		var document struct {
			Success *bool
			Error   struct{ Message string }
		}
		must(t, json.Unmarshal([]byte(stdout), &document))
		if document.Success == nil || *document.Success || document.Error.Message == "" {
			t.Errorf("lockstep %s printed %s", line, stdout)
		}
	}
}

func TestEveryCommandHasHelp(t *testing.T) {
	sh := newShell(t, nil)
	for name := range commands() {
		stdout, _ := sh.run(0, name+" -help")
		contains(t, stdout, "Usage: lockstep "+name+" ")
	}
	stdout, _ := sh.run(0, "task create -help")
	contains(t, stdout, "-task-file FILE")
	stdout, _ = sh.run(0, "-version")
	contains(t, stdout, "lockstep ")
}

func TestInitWritesAValidStarterAndOverwritesNothing(t *testing.T) {
	sh := newShell(t, nil)
	sh.run(0, "init")
	stdout, _ := sh.run(0, "validate")
	testenv.Equal(t, "stdout", stdout, "The configuration is valid: 1 task.\n")

	sh.write("lockstep.hcl", "prot = 1\ntask {\n  nmae = \"x\"\n}\n")
	_, stderr := sh.run(11, "init")
	contains(t, stderr, "lockstep.hcl already exists")
	_, stderr = sh.run(15, "validate")
	contains(t, stderr, "lockstep.hcl:3", `nmae = "x"`, `did you mean "name"`, `did you mean "port"`)
}
