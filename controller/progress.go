package controller

import (
	"bytes"
	"io"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

const (
	// quietLimit is how long a run that makes no progress keeps its slot.
	quietLimit = time.Minute
	// stallLimit is when such a run is reported.
	stallLimit = 10 * time.Minute
)

// progress takes a job's output. All of it is a sign of life, but for the lines
// in which Terraform says that it is still waiting.
type progress struct {
	output io.Writer
	made   chan struct{}
}

func (p progress) Write(text []byte) (int, error) {
	for line := range bytes.Lines(text) {
		if !bytes.Contains(line, []byte(": Still ")) && len(bytes.TrimSpace(line)) > 0 {
			wait.Wake(p.made)
		}
	}
	return p.output.Write(text)
}

// watchProgress runs work, which may hang on a device, and keeps that from
// stopping other tasks or going unnoticed. work must leave the slot alone.
func (j *job) watchProgress(work func(output io.Writer)) {
	p := progress{output: j.output, made: make(chan struct{}, 1)}
	ended := make(chan struct{})
	var watching sync.WaitGroup
	defer watching.Wait()
	defer close(ended)
	watching.Go(func() {
		quiet, stall, stalled := time.NewTimer(quietLimit), time.NewTimer(stallLimit), false
		for {
			select {
			case <-ended:
				return
			case <-quiet.C:
				j.slot.standAside()
			case <-stall.C:
				stalled = true
				_ = j.tell(machine.Stalled{For: stallLimit}) // if that is not stored, it is only announced again
			case <-p.made:
				quiet.Reset(quietLimit)
				stall.Reset(stallLimit)
				if stalled {
					stalled = false
					_ = j.tell(machine.Resumed{})
				}
			}
		}
	})
	work(p)
}
