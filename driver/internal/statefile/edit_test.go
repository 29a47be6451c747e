package statefile

import (
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestAnObjectIsFoundAtTheAddressThatTerraformPrints(t *testing.T) {
	for _, address := range []string{`t.n["a\"b\\c"]`, `t.n["é $${x} %%{y} $ % 😀"]`, `t.n["\n\t\u00a0\u007f\u0001\u0007\u000c"]`, `t.n[""]`, `t.n["$$${x}"]`, `t.n[3]`} {
		draft, err := State{}.Edit()
		testenv.Must(t, err)
		draft.Put(address, "p", Instance{Attributes: []byte(`{"id": "1"}`)}, func() []string { return nil })
		written, err := draft.State()
		testenv.Must(t, err)
		testenv.Equal(t, address, written.Objects[address].ID(), "1")
	}
}
