package main

import (
	"bufio"
	"bytes"
	"context"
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
	interactive    bool // a person sees stdout, and can answer on stdin
	jsonPending    bool // -json was given, and no document has been printed yet
}

func (t *terminal) printf(format string, args ...any) {
	fmt.Fprint(t.stdout, printable(fmt.Sprintf(format, args...)))
}

// printUnless prints a message unless there is an error, which it returns.
func (t *terminal) printUnless(err error, format string, args ...any) error {
	if err == nil {
		t.printf(format, args...)
	}
	return err
}

func (t *terminal) warnf(format string, args ...any) {
	fmt.Fprintln(t.stderr, "Warning:", printable(fmt.Sprintf(format, args...)))
}

func (t *terminal) printJSON(value any) error {
	t.jsonPending = false
	out := json.NewEncoder(t.stdout)
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(value)
}

// table prints rows in aligned columns, with "-" for an empty cell.
func (t *terminal) table(rows [][]string) error {
	var whole bytes.Buffer // so that no line of the log lands inside a row
	out := tabwriter.NewWriter(&whole, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = strings.Join(strings.Fields(printable(cell)), " "); cells[i] == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(out, strings.Join(cells, "\t"))
	}
	_ = out.Flush() // a buffer takes all
	_, err := whole.WriteTo(t.stdout)
	return err
}

// readLine also returns when ctx ends, since a command that catches signals may hold a task's lock meanwhile.
func (t *terminal) readLine(ctx context.Context) (string, error) {
	type result struct {
		line string
		err  error
	}
	read, lines := make(chan result, 1), bufio.NewReader(t.stdin)
	go func() {
		line, err := lines.ReadString('\n')
		read <- result{line, err}
	}()
	select {
	case r := <-read:
		return r.line, r.err
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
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
