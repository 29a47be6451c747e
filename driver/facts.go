package driver

import (
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has the facts that a Workspace and a Preview both report as they open.

// factsOfFolder describes an initialised folder.
func factsOfFolder(subject recovery.Task, dir workdir.Dir, versions *state.Versions, substitutes []string) workspace.Facts {
	module := dir.Declared()
	return workspace.Facts{
		Versions: versions, TakesOutputs: dir.TakesOutputs(module), TakesWeights: module.TakesWeights(),
		Substitutes: substitutes, UpgradeCommand: subject.Command("init", "-upgrade"),
	}
}

// withStateFacts adds what a state and its ledger show.
func (d *Driver) withStateFacts(facts workspace.Facts, task config.Task, dir workdir.Dir, ledger state.Ledger, current statefile.State, inputDigest string) workspace.Facts {
	subject := d.subject(task.Name)
	facts.Empty, facts.Twins = len(current.Objects) == 0, len(current.Twins()) > 0
	facts.Retyped = retypedVariables(ledger, current, task, dir)
	facts.Tainted = d.redactor.Error(recovery.JudgeTaints(subject, taintPolicy(task, inputDigest), ledger.Taints, current, time.Now()).Hold)
	facts.InDoubt = d.redactor.Error(recovery.AskAboutDoubts(subject, ledger.Orphans, current))
	return facts
}

// retypedVariables names the string variables whose text is not what the state was made with.
func retypedVariables(ledger state.Ledger, current statefile.State, task config.Task, dir workdir.Dir) []string {
	if ledger.TextVariables || len(task.VariableTexts) == 0 || len(current.Objects) == 0 && len(current.Outputs) <= len("{}") {
		return nil
	}
	return dir.Declared().Retyped(task)
}
