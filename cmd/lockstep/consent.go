package main

import (
	"context"
	"flag"
	"fmt"
	"strings"
)

// consent asks the operator before a change, unless -auto-approve is given.
type consent struct {
	term        *terminal
	autoApprove *bool
}

func consentFlag(term *terminal, flags *flag.FlagSet) consent {
	return consent{term, flags.Bool("auto-approve", false, "Do not ask first.")}
}

func (c consent) asks() bool { return !*c.autoApprove }

// asksPerson is for the commands that scripts run without -auto-approve. Those ask only at a terminal.
func (c consent) asksPerson() bool { return c.asks() && c.term.interactive && !c.term.jsonPending }

// confirm asks a question, which only "yes" answers. No answer at all is an
// error, so that a script without -auto-approve does not seem to succeed.
func (c consent) confirm(ctx context.Context, question string) (agreed bool, err error) {
	if !c.asks() {
		return true, nil
	}
	c.term.printf("%s\nOnly 'yes' will be accepted to approve.\n\nEnter a value: ", question)
	answer, err := c.term.readLine(ctx)
	c.term.printf("\n")
	switch {
	case ctx.Err() != nil:
		return false, context.Cause(ctx)
	case err != nil && answer == "":
		return false, fmt.Errorf("no answer on standard input (%w); pass -auto-approve to skip the question", err)
	case strings.TrimSpace(answer) != "yes":
		c.term.printf("Cancelled. Nothing was changed.\n")
		return false, nil
	}
	return true, nil
}

// ask does something once the operator has agreed. A refusal is no error.
func (c consent) ask(ctx context.Context, question string, do func() error) error {
	if agreed, err := c.confirm(ctx, question); !agreed {
		return err
	}
	return do()
}
