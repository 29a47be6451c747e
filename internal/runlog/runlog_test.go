package runlog

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestOutputKeepsItsHeadAndTail(t *testing.T) {
	var o Output
	o.Close()
	for i := range 500_000 {
		fmt.Fprintln(&o, "line", i)
	}
	var followed strings.Builder
	testenv.Must(t, o.Follow(t.Context(), &followed))
	got := string(o.Bytes())
	if len(got) > 1<<20 || !strings.HasPrefix(got, "line 0\n") || !strings.HasSuffix(got, "line 499999\n") || !strings.Contains(got, "bytes left out") || followed.String() != got {
		t.Errorf("%d bytes, from %.20q", len(got), got)
	}
}
