package api

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestAnOlderOwnerGetsNoRequestThatItWouldMisread(t *testing.T) {
	for route, isRefused := range map[string]bool{
		"run?override=true": false, "run?override=true&only=p1": true, "approve?override=true&only=none": true,
		"cancel": false, "cancel?run_id=1": true, "upgrade": false, "versions": true, "rollback": true, "keep": true, "preview": true,
	} {
		r := httptest.NewRequestWithContext(t.Context(), "POST", "/v1/tasks/web/"+route, nil)
		r.Pattern = strings.Replace(r.URL.Path, "web", "{name}", 1)
		testenv.Equal(t, route, IsBadRequest(checkRelease(cluster.Peer{}, r)), isRefused)
		testenv.Must(t, checkRelease(cluster.Peer{Seals: true}, r))
	}
}
