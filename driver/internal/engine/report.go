package engine

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

const maxStderr = 1 << 20

// Report is what an init, plan or apply has said.
type Report struct {
	Reads       int      // of resources, that succeeded
	Found       []string // addresses whose read gave an ID, so the object is there
	Triggered   []string // addresses that replace_triggered_by has planned to replace
	Parallelism int      // that it was given; 0 for the engine's default
	Interrupted bool
	Killed      bool             // or it crashed
	Failures    []*failure.Error // every error, if the command failed
}

// outputParser reads what one process prints, and passes it on as plain text.
// Its stdout and stderr halves share only output, so each may have a goroutine.
type outputParser struct {
	output io.Writer
	isJSON bool
	onStep func(state.JournalEntry) // may be nil

	report      Report
	diagnostics []failure.Diagnostic
	stderr      strings.Builder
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
	Reason   string
	ID       string `json:"id_value"`
}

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
	if e.Type != "version" {
		fmt.Fprintln(p.output, e.Message)
	}
	switch e.Type {
	case "refresh_complete":
		p.report.Reads++
		if e.Hook.ID != "" {
			p.report.Found = append(p.report.Found, e.Hook.Resource.Addr)
		}
	case "planned_change":
		if e.Change.Reason == "replace_triggered_by" {
			p.report.Triggered = append(p.report.Triggered, e.Change.Resource.Addr)
		}
		p.step(state.JournalEntry{Address: e.Change.Resource.Addr, Action: e.Change.Action, Step: state.StepPlanned})
	case "diagnostic":
		p.diagnostic(e)
	default:
		if step, ok := steps[e.Type]; ok {
			p.step(state.JournalEntry{Address: e.Hook.Resource.Addr, Action: e.Hook.Action, Step: step, ID: e.Hook.ID})
		}
	}
}

func (p *outputParser) step(entry state.JournalEntry) {
	if p.onStep != nil {
		p.onStep(entry)
	}
}

func (p *outputParser) diagnostic(e event) {
	d := e.Diagnostic
	found := failure.Diagnostic{Summary: d.Summary, Detail: d.Detail, Address: d.Address}
	if d.Range.Filename != "" {
		found.Place = fmt.Sprintf("%s line %d", d.Range.Filename, d.Range.Start.Line)
	}
	for _, text := range []string{found.Address, found.Place, found.Detail} {
		for line := range strings.Lines(text) {
			fmt.Fprintln(p.output, " ", strings.TrimRight(line, "\n"))
		}
	}
	if d.Severity == "error" {
		p.diagnostics = append(p.diagnostics, found)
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
