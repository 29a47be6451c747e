package attempt

import (
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestOnlyARefusalOfTheAddressSoundsTaken(t *testing.T) {
	for text, want := range map[string]bool{
		"the address is being used":                                    true,
		"10.0.0.1 is already in use":                                   true,
		"Address has already been taken":                               true,
		"10.0.0.1 is assigned to web-2":                                true,
		"a node with the same IP exists":                               true,
		"the address must be unique":                                   true,
		"no licence could be allocated":                                false,
		"all licences are in use":                                      false,
		"the lock is being used by admin":                              false,
		"no address could be allocated":                                false,
		`pool.m["web.ip-10-0-0-1.dc1"]: all licences are in use`:       false,
		"10.0.0.1:80 is in use":                                        true,
		"POST https://10.1.1.5/api/addresses: all licences are in use": false,
		"all licences of 10.1.1.5 are in use":                          false,
		"member 10.0.0.1: the lock is being used by admin":             false,
		"adding the address: another commit is already running":        false,
		"the pool no longer exists":                                    false,
		"the role is unassigned":                                       false,
		"another commit is already running":                            false,
		"409 Conflict: the configuration is locked":                    false,
		"the request has taken longer than it might":                   false,
	} {
		testenv.Equal(t, text, soundsTaken(text, []string{"10.0.0.1"}), want)
	}
}
