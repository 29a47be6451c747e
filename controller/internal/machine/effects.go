package machine

import (
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/state"
)

// Effect is something that the worker is to do. It carries out a step's Save
// and Forget first, then shows the new View, and then does the rest: so nobody
// is told of what is not yet stored.
type Effect interface{ effect() }

type (
	// Watch replaces the task's watches. An Observed must follow.
	Watch struct{ Task config.Task }

	// Unwatch ends the task's watches.
	Unwatch struct{}

	// ExpectNoRun says that no run is to be expected.
	ExpectNoRun struct{}

	// Trust tells the watches that their data is accepted, even if its indexes went backwards.
	Trust struct{}

	// ExpectRun says that a run is near, so that its providers can be started meanwhile.
	ExpectRun struct{}

	// Start begins an attempt, which must end with Finished.
	Start struct{ Params attempt.Params }

	// CallOff ends the attempt's waits. An apply that has begun is left to finish.
	CallOff struct{ Cause *failure.Error }

	// Interrupt ends the attempt, even if its apply has begun.
	Interrupt struct{ Cause *failure.Error }

	// Save stores the task's memory and, if it is set, a run that has ended.
	Save struct {
		Memory state.Memory
		Run    *state.Run
	}

	// Moved stores what a run has done to the instances.
	Moved struct{ Moves state.Moves }
	// Forget removes the records of a deleted task. With Later, they are kept for a time.
	Forget struct{ Later bool }

	// Reply answers a request, with its run or else an error.
	Reply struct {
		To  RequestID
		Run state.Run
		Err error
		// IfUnsaved, where it is set, is the answer instead if the step's Save failed.
		IfUnsaved *failure.Error
	}

	// Notify tells of a change in the task's condition.
	Notify struct{ Event notify.Event }

	// Began reports that a run is under way.
	Began struct{ Run state.Run }

	// Retrying reports that a run's latest attempt failed, and will be repeated.
	Retrying struct {
		Run   state.Run
		Pause time.Duration
	}

	// Ended reports a run that has been put on record.
	Ended struct{ Run state.Run }

	// GiveUp reports why -once has left a task, where no run says so.
	GiveUp struct{ Err *failure.Error }

	// Log is any other line for the log.
	Log struct {
		Level   Level
		Message string
		Fields  []string // names and values in turn
		Err     *failure.Error
	}
)

// Level is how much a Log matters.
type Level string

// The levels, by their names in the log.
const (
	Debug Level = "debug"
	Info  Level = "info"
	Warn  Level = "warn"
)

func (Watch) effect()       {}
func (ExpectNoRun) effect() {}
func (Unwatch) effect()     {}
func (Trust) effect()       {}
func (ExpectRun) effect()   {}
func (Start) effect()       {}
func (CallOff) effect()     {}
func (Interrupt) effect()   {}
func (Save) effect()        {}
func (Moved) effect()       {}
func (Forget) effect()      {}
func (Reply) effect()       {}
func (Notify) effect()      {}
func (Began) effect()       {}
func (Retrying) effect()    {}
func (Ended) effect()       {}
func (GiveUp) effect()      {}
func (Log) effect()         {}

func (t *Task) log(level Level, message string, fields ...string) {
	t.emit(Log{Level: level, Message: message, Fields: fields})
}
