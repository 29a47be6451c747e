package planfile

import (
	"slices"
	"testing"
)

func TestOnlyWhatIsMarkedIsSecret(t *testing.T) {
	got := secretsOf([]byte(`{"resource_changes": [{"change": {
		"before": {"key": "old", "name": "plain"}, "before_sensitive": {"key": true},
		"after": {"pins": [1, 73519284], "login": {"user": "kim", "on": true}, "name": "plain"}, "after_sensitive": {"pins": [false, true], "login": true}
	}}, {"change": {"before": null, "after": {"name": "plain"}, "before_sensitive": false}}]}`))
	if want := []string{"73519284", "kim", "old"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
