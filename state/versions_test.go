package state

import (
	"encoding/json"
	"testing"
)

func TestModulesThatMovedUnseenAreNotTakenForTheLastRuns(t *testing.T) {
	for stored, want := range map[string]string{
		`{"requested":"aa","downloads":"bb"}`:               "bb",
		`{"requested":"aa","downloads":"bb","unseen":true}`: "unknown",
	} {
		var modules Modules
		if err := json.Unmarshal([]byte(stored), &modules); err != nil || modules.Digest != want {
			t.Errorf("%s gives %+v, %v; want the digest %s", stored, modules, err, want)
		}
	}
}
