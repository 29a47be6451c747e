package notify

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestDeliveryAfterAFirstAnswer(t *testing.T) {
	for _, c := range []struct {
		status    int
		delivered bool
		pause     time.Duration
	}{
		{http.StatusFound, false, 0},
		{http.StatusTemporaryRedirect, true, 0},
		{http.StatusTooManyRequests, true, 2 * time.Second},
	} {
		t.Run(fmt.Sprint(c.status), func(t *testing.T) {
			var log, received testenv.Buffer
			asked := false
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if asked {
					_, _ = io.Copy(&received, r.Body)
					return
				}
				asked = true
				w.Header().Set("Location", "/elsewhere")
				w.Header().Set("Retry-After", "2")
				w.WriteHeader(c.status)
			}))
			defer server.Close()

			begun, n := time.Now(), New("", hclog.New(&hclog.LoggerOptions{Output: &log}))
			n.Configure([]config.Notify{{Kind: "webhook", URL: server.URL, Events: []string{Failed}}})
			n.Send(Event{Kind: Failed, Task: "web"})
			n.Close(time.Minute)
			delivered, warned := strings.Contains(received.String(), `"task":"web"`), strings.Contains(log.String(), "could not be delivered")
			if delivered != c.delivered || warned == c.delivered || time.Since(begun) < c.pause {
				t.Errorf("delivered: %v, after %s, with the log %q", delivered, time.Since(begun), log.String())
			}
		})
	}
}
