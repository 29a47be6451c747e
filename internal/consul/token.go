package consul

import (
	"cmp"
	"sync"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// tokenSource is a fixed token, or a file that something else keeps fresh.
type tokenSource struct {
	file, fixed string

	mu   sync.Mutex
	last string // in the file
}

// current keeps the last token while the file is missing or empty, as it is in the middle
// of a rewrite. Until there is one it fails: an anonymous request would see an empty catalog.
func (s *tokenSource) current() (string, error) {
	if s.file == "" {
		return s.fixed, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	token, err := config.ReadToken(s.file)
	if err != nil && s.last == "" {
		return "", failure.New(failure.ConsulUnreachable, "consul.token_file holds no token yet, so Consul is not asked").With("%v", err).
			Advise("Check consul.token_file, and whatever is to write it.")
	}
	s.last = cmp.Or(token, s.last)
	return s.last, nil
}
