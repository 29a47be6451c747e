package engine

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

const maxStderr = 1 << 20

// Report is what an init, plan or apply has said.
type Report struct {
	Reads          int                             // of resources, that succeeded
	Found          []string                        // addresses whose read gave an ID, so the object is there
	Planned        []string                        // addresses at which a change is planned, even if the plan has then failed
	Actions        map[string]recovery.Invocations // of providers' actions, by address
	Parallelism    int                             // that it was given; 0 for the engine's default
	Served, Failed []string                        // the providers that have carried out a call, and those that have failed one
	Interrupted    bool
	Killed         bool             // or it crashed
	Failures       []*failure.Error // every error, if the command failed
	Errors         []Diagnostic     // those that it printed as JSON, with no secret masked
}

// Accepted reports whether each provider that has failed a call has carried out another.
func (r Report) Accepted() bool {
	return len(r.Failed) > 0 && !slices.ContainsFunc(r.Failed, func(provider string) bool { return !slices.Contains(r.Served, provider) })
}

// Diagnostic is an error or a warning, as the engine prints it.
type Diagnostic struct {
	Severity, Summary, Detail, Address string
	Range                              struct {
		Filename   string
		Start, End struct{ Line, Byte int }
	}
}

// outputParser reads what one process prints, and passes it on as plain text.
// Its stdout and stderr halves share only output, so each may have a goroutine.
type outputParser struct {
	output io.Writer
	isJSON bool
	onStep func(state.JournalEntry) // may be nil

	report      Report
	diagnostics []failure.Diagnostic
	inCall      map[string]string // the provider at each address whose latest call has begun, and has not succeeded
	served      map[string]bool   // the providers that have carried out a call
	stderr      strings.Builder
}

// event is a line of Terraform's machine-readable output.
type event struct {
	Type    string `json:"type"`
	Message string `json:"@message"`
	Hook    action `json:"hook"`
	Change  action `json:"change"`

	Invocation struct {
		Action  struct{ Addr string } `json:"action_addr"`
		Trigger struct {
			Resource struct{ Addr string } `json:"triggering_resource"`
		} `json:"lifecycle_trigger"`
	} `json:"invocation"`

	Diagnostic Diagnostic `json:"diagnostic"`
}

type action struct {
	Resource struct {
		Addr     string
		Provider string `json:"implied_provider"`
	}
	Action   verb
	Reason   string
	Previous struct{ Addr string } `json:"previous_resource"`
	ID       string                `json:"id_value"`
}

// verb is what is done to a resource, or else the address of a provider's action.
type verb struct {
	state.Action
	Addr string
}

func (v *verb) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("{")) {
		return json.Unmarshal(data, &struct{ Addr *string }{&v.Addr})
	}
	return json.Unmarshal(data, &v.Action)
}

// targetWarnings would have an operator look for changes that Lockstep's targets do not leave out.
var targetWarnings = []string{"Warning: Resource targeting is in effect", "Warning: Applied changes may be incomplete"}

var steps = map[string]state.Step{
	"apply_start":     state.StepStarted,
	"provision_start": state.StepProvisioning,
	"apply_complete":  state.StepDone,
	"apply_errored":   state.StepErrored,
}

func (p *outputParser) stdoutLine(line string) {
	var e event
	isEvent := p.isJSON && json.Unmarshal([]byte(line), &e) == nil
	if strings.HasPrefix(strings.TrimSpace(cmp.Or(e.Message, line)), "Interrupt received") {
		p.report.Interrupted = true
	}
	if !isEvent {
		fmt.Fprintln(p.output, line)
		p.textLine(line)
		return
	}
	if slices.Contains(targetWarnings, e.Message) {
		return
	}
	if e.Type != "version" {
		fmt.Fprintln(p.output, e.Message)
	}
	switch e.Type {
	case "planned_action_invocation":
		p.noteAction(e.Invocation.Action.Addr, func(i *recovery.Invocations) { i.Triggers = append(i.Triggers, e.Invocation.Trigger.Resource.Addr) })
	case "action_start":
		p.noteAction(e.Hook.Action.Addr, func(i *recovery.Invocations) { i.Begun++ })
	case "action_complete":
		p.noteAction(e.Hook.Action.Addr, func(i *recovery.Invocations) { i.Done++ })
	case "refresh_start":
		p.noteCall(e.Hook, false)
	case "refresh_complete":
		p.noteCall(e.Hook, true)
		p.report.Reads++
		if e.Hook.ID != "" {
			p.report.Found = append(p.report.Found, e.Hook.Resource.Addr)
		}
	case "planned_change":
		p.report.Planned = append(p.report.Planned, e.Change.Resource.Addr)
		p.step(state.JournalEntry{
			Address: e.Change.Resource.Addr, Action: e.Change.Action.Action, Step: state.StepPlanned,
			From: e.Change.Previous.Addr, Triggered: e.Change.Reason == "replace_triggered_by",
		})
	case "diagnostic":
		p.diagnostic(e)
	default:
		if step, ok := steps[e.Type]; ok {
			p.noteCall(e.Hook, step == state.StepDone)
			p.step(state.JournalEntry{Address: e.Hook.Resource.Addr, Action: e.Hook.Action.Action, Step: step, ID: e.Hook.ID})
		}
	}
}

func (p *outputParser) noteAction(address string, update func(*recovery.Invocations)) {
	if p.report.Actions == nil {
		p.report.Actions = map[string]recovery.Invocations{}
	}
	invocations := p.report.Actions[address]
	update(&invocations)
	p.report.Actions[address] = invocations
}

// noteCall is told as a call begins or fails, and as it succeeds.
func (p *outputParser) noteCall(call action, succeeded bool) {
	if p.inCall == nil {
		p.inCall, p.served = map[string]string{}, map[string]bool{}
	}
	if succeeded {
		delete(p.inCall, call.Resource.Addr)
		p.served[call.Resource.Provider] = true
	} else {
		p.inCall[call.Resource.Addr] = call.Resource.Provider
	}
}

// end tells of a command that has just ended with err.
func (p *outputParser) end(err error) recovery.CommandEnd {
	said := []string{p.stderr.String()}
	for _, d := range p.diagnostics {
		if d.Address == "" { // or else they are a device's words
			said = append(said, d.Summary, d.Detail)
		}
	}
	exit, exited := errors.AsType[*exitError](err)
	return recovery.CommandEnd{At: time.Now(), Killed: exited && exit.killed, Errors: strings.Join(said, "\n")}
}

func (p *outputParser) step(entry state.JournalEntry) {
	if p.onStep != nil {
		p.onStep(entry)
	}
}

func (p *outputParser) diagnostic(e event) {
	d := e.Diagnostic
	found := failure.Diagnostic{Summary: d.Summary, Detail: d.Detail, Address: d.Address}
	_, found.InCall = p.inCall[d.Address]
	if d.Range.Filename != "" {
		found.Place = fmt.Sprintf("%s line %d", d.Range.Filename, d.Range.Start.Line)
	}
	if d.Address == "" && found.Place == "" { // as it is for an object that has left the module
		found.InCall = len(p.inCall) > 0
	}
	for _, text := range []string{found.Address, found.Place, found.Detail} {
		for line := range strings.Lines(text) {
			fmt.Fprintln(p.output, " ", strings.TrimRight(line, "\n"))
		}
	}
	if d.Severity == "error" {
		p.diagnostics, p.report.Errors = append(p.diagnostics, found), append(p.report.Errors, d)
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
func (p *outputParser) textLine(line string) {
	if m := progressLine.FindStringSubmatch(line); m != nil {
		entry := textSteps[m[2]]
		entry.Address, entry.ID = m[1], m[3]
		p.step(entry)
	}
}

func (p *outputParser) stderrLine(line string) {
	line = ansiColour.ReplaceAllString(line, "")
	fmt.Fprintln(p.output, line)
	if p.stderr.Len() > maxStderr { // errors come last
		kept := p.stderr.String()[maxStderr/2:]
		p.stderr.Reset()
		p.stderr.WriteString(kept)
	}
	p.stderr.WriteString(line + "\n")
}

const maxLine = 4 << 20

// LineWriter hands on whole lines. It never fails, since Terraform would hang.
type LineWriter struct {
	Line    func(string)
	pending []byte
}

func (w *LineWriter) Write(p []byte) (int, error) {
	for part := range bytes.Lines(p) {
		w.pending = append(w.pending, part...)
		if part[len(part)-1] == '\n' || len(w.pending) > maxLine {
			w.Flush()
		}
	}
	return len(p), nil
}

// Flush hands on an unfinished last line.
func (w *LineWriter) Flush() {
	if len(w.pending) > 0 {
		w.Line(strings.TrimRight(string(w.pending), "\r\n"))
		w.pending = w.pending[:0]
	}
}
