package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

// terminal is a command's link to the person or script that runs it.
type terminal struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	owesJSON       bool // it was asked for a document, and has printed none
}

func (t *terminal) printf(format string, args ...any) {
	fmt.Fprint(t.stdout, printable(fmt.Sprintf(format, args...)))
}

// done says what a command has done, unless it returns an error.
func (t *terminal) done(err error, format string, args ...any) error {
	if err == nil {
		t.printf(format, args...)
	}
	return err
}

func (t *terminal) warnf(format string, args ...any) {
	fmt.Fprintln(t.stderr, "Warning:", printable(fmt.Sprintf(format, args...)))
}

func (t *terminal) printJSON(value any) error {
	t.owesJSON = false
	out := json.NewEncoder(t.stdout)
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(value)
}

// table prints rows in aligned columns, with "-" for an empty cell.
func (t *terminal) table(rows [][]string) error {
	out := tabwriter.NewWriter(t.stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = strings.Join(strings.Fields(printable(cell)), " "); cells[i] == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(out, strings.Join(cells, "\t"))
	}
	return out.Flush()
}

// confirm asks a question, which only "yes" answers. No answer at all is an
// error, so that a script without -auto-approve does not seem to succeed.
func (t *terminal) confirm(question string) (bool, error) {
	t.printf("%s\nOnly 'yes' will be accepted to approve.\n\nEnter a value: ", question)
	answer, err := bufio.NewReader(t.stdin).ReadString('\n')
	t.printf("\n")
	if err != nil && answer == "" {
		return false, fmt.Errorf("no answer on standard input (%w); pass -auto-approve to skip the question", err)
	}
	return strings.TrimSpace(answer) == "yes", nil
}

// explain prints an error, with its evidence and advice where it has them.
func explain(w io.Writer, err error) {
	text := strings.TrimRight(err.Error(), "\n")
	if !strings.HasPrefix(text, "Error: ") { // rendered diagnostics bring their own
		text = "Error: " + text
	}
	if known, ok := errors.AsType[*failure.Error](err); ok {
		for _, line := range known.Evidence {
			text += "\n  - " + line
		}
		if known.Advice != "" {
			text += "\n" + known.Advice
		}
	}
	fmt.Fprintln(w, printable(text))
}

// printable keeps text from Consul or a device from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
