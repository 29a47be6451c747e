package workdir

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func stateAt(t *testing.T, serial int) statefile.State {
	s, err := statefile.Parse(fmt.Appendf(nil, `{"version": 4, "lineage": "one", "serial": %d}`, serial))
	must(t, err)
	return s
}

// see writes the copy of each state in turn, an hour after the one before.
func see(t *testing.T, d Dir, serials ...int) {
	for _, serial := range serials {
		for _, kept := range d.statesAt(historyDir+"/*", privateDir+"/*.tfstate") {
			must(t, os.Chtimes(kept.File, time.Time{}, kept.Seen.Add(-time.Hour)))
		}
		must(t, d.WriteCopy(stateAt(t, serial)))
	}
}

func keptSerials(d Dir) (serials []uint64) {
	for _, kept := range d.KeptStates() {
		serials = append(serials, kept.Serial)
	}
	return serials
}

func TestTheLastTenStatesAreKeptOnceEach(t *testing.T) {
	d := newDir(t, "web")
	see(t, d, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 11, 12)
	testenv.Equal(t, "serials", keptSerials(d), []uint64{12, 11, 10, 9, 8, 7, 6, 5, 4, 3})
	testenv.Equal(t, "the copy's mode", modeOf(t, d.CopyFile()), 0o600)

	must(t, os.WriteFile(d.KeptStates()[1].File, []byte("{"), 0o600))
	testenv.Equal(t, "serials, with one damaged", keptSerials(d), []uint64{12, 10, 9, 8, 7, 6, 5, 4, 3})
}

func TestTheFirstReleasesCopyJoinsTheHistory(t *testing.T) {
	d := newDir(t, "web")
	write(t, d.root, map[string]string{copyFile: string(stateAt(t, 7).Raw)})
	see(t, d, 8, 9)
	testenv.Equal(t, "kept states", len(d.KeptStates()), 3)
}

func TestAnEncryptedStateReachesTheDiskOnlyInItsEnvelope(t *testing.T) {
	d, s := newDir(t, "web"), stateAt(t, 1)
	s.Envelope = []byte(`{"encryption_version": "v0"}`)
	must(t, d.WriteCopy(s))
	written := read(t, d.root)
	testenv.Equal(t, "files", len(written), 2)
	for name, content := range written {
		testenv.Equal(t, name, content, string(s.Envelope))
	}
}

func TestOnlyOldErroredStatesArePruned(t *testing.T) {
	d := newDir(t, "web")
	want := map[string]string{"lost.00.tfstate": "", "replaced.00.tfstate": ""}
	for i := range 10 {
		want[fmt.Sprintf("errored.1%d.tfstate", i)] = ""
	}
	write(t, d.Path(privateDir), want)
	write(t, d.Path(privateDir), map[string]string{"errored.08.tfstate": "", "errored.09.tfstate": ""})
	must(t, d.PruneArchive())
	testenv.Equal(t, "the archive", read(t, d.Path(privateDir)), want)
}
