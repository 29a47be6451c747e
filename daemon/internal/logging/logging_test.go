package logging

import (
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestALineHasNoSecretAndNoSecondLine(t *testing.T) {
	for _, format := range []string{"text", "json"} {
		redactor := redact.New()
		redactor.Add("the-secret")
		var out testenv.Buffer
		log, closer := New(&config.Config{LogFormat: format}, &out, redactor)
		log.With("a", "the-secret").Info("the-secret\n[ERROR] forged", "b", errors.New("x\nthe-secret"), "c", []string{"the-secret"})
		testenv.Must(t, closer.Close())
		if got := out.String(); strings.Count(got, redact.Mask) != 4 || strings.Count(got, "\n") != 1 {
			t.Errorf("%s: %s", format, got)
		}
	}
}

func TestSyslogGetsLinesWhileStderrIsStuck(t *testing.T) {
	server, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", "127.0.0.1:0")
	testenv.Must(t, err)
	defer server.Close()
	unread, stuck := io.Pipe()
	settings := config.Syslog{Enabled: true, Facility: "LOCAL1", Name: "sync"}
	log, closer := newLogger(&config.Config{Syslog: settings}, stuck, nil, &syslog{settings: settings, network: "udp", address: server.LocalAddr().String()})
	log.Warn("hello")

	testenv.Must(t, server.SetReadDeadline(time.Now().Add(time.Minute)))
	packet := make([]byte, 1024)
	n, _, err := server.ReadFrom(packet)
	testenv.Must(t, err)
	if got := string(packet[:n]); !strings.HasPrefix(got, "<140>") || !strings.Contains(got, "sync[") || !strings.Contains(got, "hello") { // LOCAL1 and WARNING
		t.Error(got)
	}
	testenv.Must(t, errors.Join(unread.Close(), closer.Close()))
}
