package launcher

import (
	"os"
	"strconv"
	"strings"
)

// Status is what the launcher says about Terraform. It travels as a marked line
// of stderr, the only way back that terraform-exec leaves open.
type Status struct {
	Kind Kind
	Text string
}

// Kind is a kind of Status. The launcher sends NotStarted, or else Started and
// then one of the others.
type Kind string

// The kinds of Status.
const (
	NotStarted Kind = "not-started" // Text is the error
	Started    Kind = "started"     // Text is the arguments, with NUL between them
	Succeeded  Kind = "succeeded"
	Failed     Kind = "failed" // Text is such as "exit status 1"
	Killed     Kind = "killed" // Text is such as "signal: killed", or "exit status 2" for a crash
)

const statusMark = "\x00lockstep-launcher "

func send(kind Kind, text string) {
	_, _ = os.Stderr.WriteString(statusMark + string(kind) + " " + strconv.Quote(text) + "\n") // there is nobody else to tell
}

// CutStatus finds a Status at the end of a line of stderr. What comes before it
// is a line that Terraform did not finish.
func CutStatus(line string) (before string, s Status, found bool) {
	before, rest, _ := strings.Cut(line, statusMark)
	kind, quoted, _ := strings.Cut(rest, " ")
	text, err := strconv.Unquote(quoted)
	if err != nil {
		return line, Status{}, false
	}
	return before, Status{Kind: Kind(kind), Text: text}, true
}
