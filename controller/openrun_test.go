package controller

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/internal/runlog"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

func TestAKilledRunKeepsAllTheOutputThatWasStored(t *testing.T) {
	for name, c := range map[string]struct{ saves, lines int }{
		"in parts": {12, 3}, "past the number of parts": {store.MaxOutputParts + 5, 1}, "past their size": {7, 9000},
	} {
		t.Run(name, func(t *testing.T) {
			records, err := store.Open(t.TempDir(), 1)
			testenv.Must(t, err)
			defer records.Close()
			run := state.Run{ID: uuid.Must(uuid.NewV7()).String(), Task: "web", End: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)}
			open, output, written := openRun{}, &runlog.Output{}, 0
			for save := range c.saves {
				for line := range c.lines {
					fmt.Fprintln(output, "line", save, line)
				}
				var part store.OutputPart
				part, open = open.withOutput(output)
				written += len(part.Text)
				testenv.Must(t, records.SaveOpenRun(t.Context(), run, state.Moves{}, part))
			}
			testenv.Must(t, records.CloseOpenRuns(t.Context(), "web", endDeadRun))

			stored, err := records.Output(t.Context(), "web", run.ID)
			testenv.Must(t, err)
			note, isWhole := bytes.CutPrefix(stored, output.Bytes())
			testenv.Equal(t, "it is whole", isWhole, true)
			testenv.Equal(t, "its end", strings.TrimSpace(string(note)), "Lockstep: the run was killed, so whatever it printed after 2030-01-02T03:04:05Z is missing")
			testenv.Equal(t, "little was written twice", written < 3*len(stored), true)
		})
	}
}
