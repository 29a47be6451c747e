package api

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestABodyMeansTheSameHoweverItWasSaved(t *testing.T) {
	for form, saved := range testenv.SavedForms("{\n\"comment\": \"Zürich\"\n}\n") {
		c := &call{ResponseWriter: httptest.NewRecorder(), Request: httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader(saved))}
		testenv.Must(t, c.readBody())
		var body struct{ Comment string }
		testenv.Must(t, c.decode(&body))
		testenv.Equal(t, form, body.Comment, "Zürich")
		_, audited := c.auditDetails()
		testenv.Equal(t, form+", in the audit", audited, "Zürich")
	}
}
