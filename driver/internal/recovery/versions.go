package recovery

import (
	"maps"
	"regexp"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

// ProviderVersions returns the version of each provider that a folder is to
// have. inFolder is what its lock file says, lastRun what the task last ran with
// on any host, and agreed what both said when it last ran in this folder.
func ProviderVersions(inFolder, agreed, lastRun map[string]string) map[string]string {
	wanted := map[string]string{}
	maps.Copy(wanted, inFolder)
	for address, version := range lastRun {
		changedByHand := inFolder[address] != "" && inFolder[address] != agreed[address]
		if !changedByHand {
			wanted[address] = version
		}
	}
	return wanted
}

var unavailableVersion = regexp.MustCompile(`previously-selected version (\S+|of a provider) is no longer available`)

// ExplainVersion says how to move on, if init can't get a version that the task keeps.
func ExplainVersion(task Task, err error) error {
	if !unavailableVersion.MatchString(flatten(err)) {
		return err
	}
	return failure.From(err, failure.HostError).
		Advise("The task keeps the provider versions of its last run. Make that version available here, or move to the newest with: %s", task.Command("init", "-upgrade"))
}
