package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"net/url"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestFlagsAndArguments(t *testing.T) {
	for _, c := range []struct {
		line     string
		verbatim bool
		args     []string
		on       bool
	}{
		{line: "-on web", args: []string{"web"}, on: true},
		{line: "web -on", args: []string{"web"}, on: true},
		{line: "web --on db", args: []string{"web", "db"}, on: true},
		{line: "-on true web", args: []string{"web"}, on: true},
		{line: "-on false web", args: []string{"web"}},
		{line: "web true", args: []string{"web", "true"}},
		{line: "-on web plan -help", verbatim: true, args: []string{"web", "plan", "-help"}, on: true},
		{line: "web plan -on false", verbatim: true, args: []string{"web", "plan", "-on", "false"}},
	} {
		var on bool
		cmd := bind(t.Context(), nil, "test", func(_ *terminal, flags *flag.FlagSet) command {
			flags.BoolVar(&on, "on", false, "")
			return command{args: "TASK [ARGS...]", verbatim: c.verbatim}
		})
		args, err := cmd.parse(strings.Fields(c.line))
		must(t, err)
		testenv.Equal(t, "the arguments of "+c.line, args, c.args)
		testenv.Equal(t, "the flag of "+c.line, on, c.on)
	}
}

func TestFlagsChooseTheDaemon(t *testing.T) {
	sh := newShell(t, map[string]string{"GET /v1/health": "{}"})
	address, err := url.Parse(sh.server.URL)
	must(t, err)
	t.Setenv("CTS_ADDRESS", "ftp://127.0.0.1")
	t.Setenv("LOCKSTEP_TOKEN", "secret\n")
	sh.run(14, "health")
	sh.run(0, "health -http-addr "+address.Host)
	sh.run(0, "health -http-addr http://"+address.Hostname()+" -port "+address.Port())
	testenv.Equal(t, "authorization", sh.header.Get("Authorization"), "Bearer secret")
}

func TestASignalEndsAQuestion(t *testing.T) {
	silent, keyboard := io.Pipe()
	defer keyboard.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	agreed, err := consent{&terminal{stdin: silent, stdout: io.Discard}, new(false)}.confirm(ctx, "Go on?")
	if agreed || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, %v", agreed, err)
	}
}
