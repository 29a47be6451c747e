//go:build pin && full

package e2e

import (
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// The release kept a killed run's answers elsewhere with these backends, and S3 keeps its lock.
func TestUpgradeAfterAKillOnOtherBackends(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		hosts   int
		backend func(*testing.T) string
	}{
		"local":      {1, func(*testing.T) string { return `driver "terraform" { backend "local" {} }` }},
		"s3":         {1, func(t *testing.T) string { return s3Backend(testenv.StartS3(t)) }},
		"s3-cluster": {2, func(t *testing.T) string { return s3Backend(testenv.StartS3(t)) }},
	} {
		t.Run(name, func(t *testing.T) {
			upgradeCase{
				begin: func(o *oldSite) {
					for _, host := range o.hosts {
						host.engine, host.env = "tofu", []string{"AWS_EC2_METADATA_DISABLED=true"}
					}
					o.device.NameIDs(true)
					o.startUnsaved(test.backend(t))
				},
				end:    (*oldSite).killInCreate,
				finish: (*oldSite).removeC,
				writes: []string{"delete c", "delete rule-c"},
			}.run(newOldSite(t, secondRelease, test.hosts))
		})
	}
}
