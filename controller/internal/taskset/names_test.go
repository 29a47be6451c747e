package taskset

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestAMemberKeepsANameThatItsBackendWouldNotGiveIt(t *testing.T) {
	file := filepath.Join(t.TempDir(), "a.hcl")
	testenv.Must(t, os.WriteFile(file, []byte(`driver "terraform" { backend "kubernetes" { secret_suffix = "s" } }
task_set "pool" { module = "m", for_each "service" { tag = "lb" } }`), 0o600))
	cfg, err := config.Load([]config.Source{{Path: file}})
	testenv.Must(t, err)
	set, members := cfg.TaskSets[0], map[string]state.SetMember{"pool-my_api": {Set: "pool", Service: "my_api", Task: "pool-my_api"}}

	joined, _ := MemberChanges(time.Time{}, set, NewCatalog(set, map[string][]string{"my_api": {""}}, 1), members)
	tasks := TasksOf(cfg, members)
	testenv.Equal(t, "joined", len(joined), 0)
	testenv.Equal(t, "tasks", slices.Collect(maps.Keys(tasks)), []string{"pool-my_api"})
	testenv.Equal(t, "name", tasks["pool-my_api"].Name, "pool-my_api")
}
