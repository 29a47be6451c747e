package driver

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/state"
)

const maxStderr = 1 << 20

// report is what one Terraform process has said.
type report struct {
	output  io.Writer
	journal *recorder // may be nil
	isJSON  bool

	reads       int      // of resources, that succeeded
	found       []string // addresses whose read gave an ID, so the object is there
	interrupted bool
	diagnostics []failure.Diagnostic
	stderr      strings.Builder
	failures    []*failure.Error // set by classify
}

// event is a line of Terraform's machine-readable output.
type event struct {
	Type    string `json:"type"`
	Message string `json:"@message"`
	Hook    action `json:"hook"`
	Change  action `json:"change"`

	Diagnostic struct {
		Severity, Summary, Detail, Address string
		Range                              struct {
			Filename string
			Start    struct{ Line int }
		}
	} `json:"diagnostic"`
}

type action struct {
	Resource struct{ Addr string }
	Action   state.Action
	ID       string `json:"id_value"`
}

var steps = map[string]state.Step{
	"apply_start":     state.StepStarted,
	"provision_start": state.StepProvisioning,
	"apply_complete":  state.StepDone,
	"apply_errored":   state.StepErrored,
}

func (r *report) stdoutLine(line string) {
	var e event
	isEvent := r.isJSON && json.Unmarshal([]byte(line), &e) == nil
	r.interrupted = r.interrupted || strings.HasPrefix(strings.TrimSpace(cmp.Or(e.Message, line)), "Interrupt received")
	if !isEvent {
		fmt.Fprintln(r.output, line)
		r.textLine(line)
		return
	}
	if e.Type != "version" {
		fmt.Fprintln(r.output, e.Message)
	}
	switch e.Type {
	case "refresh_complete":
		if r.reads++; e.Hook.ID != "" {
			r.found = append(r.found, e.Hook.Resource.Addr)
		}
	case "planned_change":
		r.journal.record(e.Change.Resource.Addr, e.Change.Action, state.StepPlanned, "")
	case "diagnostic":
		d := e.Diagnostic
		found := failure.Diagnostic{Summary: d.Summary, Detail: d.Detail, Address: d.Address}
		if d.Range.Filename != "" {
			found.Place = fmt.Sprintf("%s line %d", d.Range.Filename, d.Range.Start.Line)
		}
		for _, text := range []string{found.Address, found.Place, found.Detail} {
			for line := range strings.Lines(text) {
				fmt.Fprintln(r.output, " ", strings.TrimRight(line, "\n"))
			}
		}
		if d.Severity == "error" {
			r.diagnostics = append(r.diagnostics, found)
		}
	default:
		if step, ok := steps[e.Type]; ok {
			r.journal.record(e.Hook.Resource.Addr, e.Hook.Action, step, e.Hook.ID)
		}
	}
}

var (
	ansiColour   = regexp.MustCompile("\x1b\\[[0-9;]*m")
	progressLine = regexp.MustCompile(`^(module\.\S.*?): (Creating|Creation complete|Modifying|Modifications complete|Destroying|Destruction complete|Provisioning with)\b(?:.*\[id=(.*)\])?`)
	textSteps    = map[string]state.JournalEntry{
		"Creating":               {Action: state.Create, Step: state.StepStarted},
		"Provisioning with":      {Step: state.StepProvisioning},
		"Creation complete":      {Action: state.Create, Step: state.StepDone},
		"Modifying":              {Action: state.Update, Step: state.StepStarted},
		"Modifications complete": {Action: state.Update, Step: state.StepDone},
		"Destroying":             {Action: state.Delete, Step: state.StepStarted},
		"Destruction complete":   {Action: state.Delete, Step: state.StepDone},
	}
)

// textLine follows the progress of an engine from before 0.15.3.
func (r *report) textLine(line string) {
	if m := progressLine.FindStringSubmatch(line); m != nil {
		r.journal.record(m[1], textSteps[m[2]].Action, textSteps[m[2]].Step, m[3])
	}
}

func (r *report) stderrLine(line string) {
	line = ansiColour.ReplaceAllString(line, "")
	fmt.Fprintln(r.output, line)
	if r.stderr.Len() > maxStderr { // errors come last
		kept := r.stderr.String()[maxStderr/2:]
		r.stderr.Reset()
		r.stderr.WriteString(kept)
	}
	r.stderr.WriteString(line + "\n")
}

// classify turns every error that was reported into a failure. Secrets are
// masked first, since one that is cut short could not be found afterwards.
func (r *report) classify(classifier failure.Classifier, redactor *redact.Redactor) {
	stderr := strings.TrimSpace(r.stderr.String())
	found := append(r.diagnostics, failure.ParseText(stderr)...) //nolint:gocritic // diagnostics is not used again
	if len(found) == 0 && stderr != "" {
		summary, detail, _ := strings.Cut(strings.TrimPrefix(stderr, "exit status 1\n"), "\n")
		found = append(found, failure.Diagnostic{Summary: summary, Detail: detail})
	}
	for _, d := range found {
		d.Summary, d.Detail = redactor.String(d.Summary), redactor.String(d.Detail)
		r.failures = append(r.failures, classifier.Classify(d))
	}
}

// mentions reports whether a failure's text matches pattern.
func mentions(err error, pattern *regexp.Regexp) bool {
	e := failure.From(err, failure.HostError)
	return e != nil && pattern.MatchString(flatten(e))
}

// flatten puts a failure on one line, undoing Terraform's wrapping.
func flatten(e *failure.Error) string {
	return strings.Join(strings.Fields(e.Message+" "+strings.Join(e.Evidence, " ")), " ")
}
