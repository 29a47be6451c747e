package hosting

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestANewObjectIsWaitedForWhateverItsID(t *testing.T) {
	for _, values := range [][2]string{
		{`{"id": "1"}`, `{"id": "2"}`}, {`{"name": "old"}`, `{"name": "new"}`}, {`{"port": "80"}`, `{"port": "81"}`},
		{`{"id": "none", "port": "80"}`, `{"id": "none", "port": "81"}`},
	} {
		synctest.Test(t, func(t *testing.T) {
			current, err := statefile.Parse(fmt.Appendf(nil, `{"resources": [{"mode": "managed", "type": "t", "name": "n", "instances": [
				{"index_key": 0, "attributes": %s}, {"index_key": 1, "attributes": %s}]}]}`, values[0], values[1]))
			testenv.Must(t, err)
			c := NewRecentObjects()
			c.Load(map[string]time.Time{objectName("t", object.FromJSON([]byte(values[1]))): time.Now()}, current)
			isFound := func(text string, shown time.Time) bool {
				prior, err := msgpack.Marshal(object.Attributes([]byte(text)))
				testenv.Must(t, err)
				answer, err := c.read(t.Context(), providerhost.Exchange{Type: "t", Prior: prior}, func() (a providerhost.Answer, _ error) {
					if !time.Now().Before(shown) {
						a.State = prior
					}
					return a, nil
				})
				return err == nil && answer.State != nil
			}
			testenv.Equal(t, values[1], []bool{isFound(values[0], time.Now()), isFound(values[1], time.Now().Add(MaxLag/2))}, []bool{true, true})
			testenv.Equal(t, "one that stays away", isFound(values[1], time.Now().Add(2*MaxLag)), false)
		})
	}
}
