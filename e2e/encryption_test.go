//go:build full

package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

const encryption = `TF_ENCRYPTION=
key_provider "pbkdf2" "k" {
  passphrase = "correct-horse-battery-staple"
  iterations = 200000
}
method "aes_gcm" "m" { keys = key_provider.pbkdf2.k }
state { method = method.aes_gcm.m }
plan { method = method.aes_gcm.m }`

func encryptedSite(t *testing.T) *site {
	s := hostedSite(t)
	s.engine, s.env = "tofu", []string{encryption}
	s.consul.Add("web", "a")
	return s
}

// lacksPlainState fails if any file or key has an object's ID beside its value, as a state or an answer does.
func (s *site) lacksPlainState() {
	s.t.Helper()
	check := func(place string, content []byte) {
		if text := string(content); strings.Contains(text, `"attributes"`) || strings.Contains(text, `"records"`) {
			s.t.Errorf("%s is not encrypted: %.200s", place, text)
		}
	}
	must(s.t, filepath.WalkDir(s.path("sync-tasks/web"), func(path string, entry fs.DirEntry, _ error) error {
		if content, err := os.ReadFile(path); err == nil && entry.Type().IsRegular() && entry.Name() != "lockstep-init.json" {
			check(path, content)
		}
		return nil
	}))
	pairs, _, err := s.consul.KV().List("", nil)
	must(s.t, err)
	for _, pair := range pairs {
		check(pair.Key, pair.Value)
	}
	check("the state", s.rawState("web"))
}

func TestAnEncryptedStateIsMadePreviewedRecoveredAndRestored(t *testing.T) {
	s := encryptedSite(t)
	s.configure(pool("web", `retry { timeout = "0s" }`))
	s.once(0)
	s.consul.Add("web", "b")
	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect"), "1 to add")

	// The host is lost with an answer kept, and Terraform waiting for another.
	s.consul.Add("web", "c")
	reached, open := s.gate("wait", "c")
	p := s.startOnce()
	reached()
	eventually(t, func() error {
		keys, _, err := s.consul.KV().Keys(stateKey("web")+"/.answers/", "", nil)
		must(t, err)
		return holds(len(keys) > 1, "too few answers are kept: %v", keys)
	})
	s.killTree(p)
	open()
	s.lacksPlainState()
	s.device.Remove("c")
	s.once(0)
	equal(t, "members", s.members(), []string{"a", "b", "c"})

	s.consul.Delete(stateKey("web"))
	equal(t, "code", s.once(11).Error.Code, failure.StateConflict)
	equal(t, "changes", s.once(0, "-on-state-conflict=restore").Counts, state.Counts{})
	s.lacksPlainState()
}

func TestAClusterSealsTasksWithAKeyThatIsEncryptedAsTheStatesAre(t *testing.T) {
	s := newSite(t)
	s.engine, s.env = "tofu", []string{encryption}
	s.checkSealing("", false)
}
