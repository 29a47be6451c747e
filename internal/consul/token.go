package consul

import (
	"fmt"
	"os"
	"strings"
	"sync"
)

// tokenSource is a fixed token, or a file that something else keeps fresh.
type tokenSource struct {
	file string

	mu   sync.Mutex
	last string
}

func newTokenSource(token, file string) (*tokenSource, error) {
	if file != "" {
		var err error
		if token, err = readToken(file); err != nil {
			return nil, fmt.Errorf("consul.token_file: %w", err)
		}
	}
	return &tokenSource{file: file, last: token}, nil
}

// current keeps the last token while the file is missing or empty, as it is in
// the middle of a rewrite: an anonymous request would see an empty catalog.
func (s *tokenSource) current() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != "" {
		if token, err := readToken(s.file); err == nil {
			s.last = token
		}
	}
	return s.last
}

func readToken(file string) (string, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(string(content))
	if token == "" {
		return "", fmt.Errorf("%s is empty", file)
	}
	return token, nil
}
