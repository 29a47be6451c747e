package api

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestWhatIsMaskedIsKeptWhenATaskIsSentBack(t *testing.T) {
	s := newServer(t, "127.0.0.1")
	s.Redactor = redact.New()
	for name, settings := range map[string]string{
		"a module that is not here yet": `"module": "acme/vpn/panos", "variables": {"psk": "hush-value"}`,
		"another module's variable":     `"module": "./vpn", "variables": {"psk": "hush-value"}, "optional_variables": ["psk"]`,
		"a value that is called secret": `"module": "./vpn", "after_apply": {"command": ["commit", "hush-argument"]}, "secret_values": ["hush-argument"]`,
	} {
		task, err := s.Controller.Config().DecodeTask([]byte(`{"name": "vpn", "condition": {"services": {"names": ["web"]}}, ` + settings + "}"))
		testenv.Must(t, err)
		s.Redactor.Add(task.Secrets()...)
		shown := s.encodeTask(task, nil)
		if strings.Contains(string(shown), "hush") || !task.HasAPIForm(s.unmask(shown, task)) {
			t.Errorf("%s: it is shown as %s, and comes back as %s", name, shown, s.unmask(shown, task))
		}
	}
	if got := s.unmask(json.RawMessage(`null`), config.Task{SecretValues: []string{"hush"}}); string(got) != "null" {
		t.Errorf("null has become %s", got)
	}
}
