package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/redact"
)

// role is what a caller may do. Each may do all that the one before it may.
type role int

const (
	noRole   role = iota
	reader        // sees, and can scrape
	operator      // also runs, cancels, approves, rejects, disables, enables and pauses
	admin         // also defines tasks, and so runs any code
)

var roleNames = []string{"", "read", "operate", "admin"}

func (r role) String() string { return roleNames[r] }

// token is a bearer token that the API accepts.
type token struct {
	name   string // empty for that of api_token_file
	role   role
	team   team
	secret string
	digest [sha256.Size]byte
}

func loadTokens(cfg *config.Config) ([]token, error) {
	wanted := cfg.APITokens
	if cfg.APITokenFile != "" {
		wanted = append([]config.APIToken{{File: cfg.APITokenFile, Role: admin.String()}}, wanted...)
	}
	var tokens []token
	for _, w := range wanted {
		setting := "api_token_file"
		if w.Name != "" {
			setting = fmt.Sprintf("api_token %q", w.Name)
		}
		secret, err := config.ReadToken(w.File)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", setting, err)
		case slices.ContainsFunc(tokens, func(other token) bool { return other.secret == secret }):
			return nil, fmt.Errorf("%s: %s holds the same token as another, so its role would be in doubt", setting, w.File)
		}
		tokens = append(tokens, token{name: w.Name, role: role(slices.Index(roleNames, w.Role)), team: w.Labels, secret: secret, digest: sha256.Sum256([]byte(secret))})
	}
	return tokens, nil
}

func (s *Security) mask(redactor *redact.Redactor) {
	for _, t := range s.tokens {
		redactor.Add(t.secret)
	}
}

// tokenOf returns a request's token, or one with no role. If none is configured, it returns an admin's, which identify then limits.
func (s *Security) tokenOf(r *http.Request) (found token) {
	if len(s.tokens) == 0 {
		return token{role: admin}
	}
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	// Digests have one length, and each is compared, so the time taken gives nothing away.
	given := sha256.Sum256([]byte(strings.TrimSpace(secret)))
	for _, t := range s.tokens {
		if subtle.ConstantTimeCompare(given[:], t.digest[:]) == 1 && strings.EqualFold(scheme, "Bearer") {
			found = t
		}
	}
	return found
}
