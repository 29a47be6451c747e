package recovery

import "maps"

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
