package templates

import (
	"strings"
	"testing"

	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
)

func TestABackendsObjectIsABlockWhereItsSchemaSaysSo(t *testing.T) {
	for kind, want := range map[string]string{"cos": "assume_role {", "oss": "assume_role {", "kubernetes": "exec {", "s3": "assume_role = {"} {
		args := map[string]cty.Value{strings.Fields(want)[0]: cty.ObjectVal(map[string]cty.Value{"a": cty.StringVal("b")})}
		if got := string(Backend(config.Backend{Type: kind, Args: args})); !strings.Contains(got, want) {
			t.Errorf("%s: want %q in\n%s", kind, want, got)
		}
	}
}
