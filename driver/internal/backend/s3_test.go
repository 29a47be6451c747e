package backend

import (
	"strings"
	"testing"

	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

func TestAStaleDigestIsNamedWithItsRemedy(t *testing.T) {
	settings := config.Backend{Type: "s3", Args: map[string]cty.Value{"bucket": cty.StringVal("b"), "key": cty.StringVal("k"), "dynamodb_table": cty.StringVal("locks")}}
	actual, stale := strings.Repeat("a", 32), strings.Repeat("b", 32)
	put := `put-item --table-name locks --item '{"LockID":{"S":"b/env:/web/k-md5"},"Digest":{"S":"` + actual + `"}}'`
	for detail, want := range map[string]string{
		"Calculated checksum: " + actual + "\nStored checksum:     " + stale: put,
		"table to the following\nvalue: " + actual:                           put,
		"Calculated checksum: \nStored checksum:     " + stale:               "delete-item",
		"table to the following value:":                                      "delete-item",
	} {
		said := failure.New(failure.ApplyFailed, "Failed to refresh state: state data in S3 does not have the expected content.").With("%s", detail)
		if got := failure.From(explainDigest(settings, "web", said), ""); got.Code != failure.StateConflict || !strings.Contains(got.Advice, want) {
			t.Errorf("%s: got %v; %s", detail, got, got.Advice)
		}
	}
}
