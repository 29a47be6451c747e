package ownership

import (
	"testing"
	"time"

	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestHowFirmlyAnotherTaskHasAnObject(t *testing.T) {
	now := time.Now()
	sought := Object{Type: "user", ImportID: "ann", Rule: "${name}", Attributes: map[string]any{"id": "u-1", "arn": "account-1"}}
	has := func(block, attributes string) Other {
		return Other{State: statefile.State{Objects: map[string]statefile.Object{block: {Block: block, Attributes: []byte(attributes)}}}}
	}
	journal := func(age time.Duration, action state.Action, step state.Step, id string) *state.Journal {
		return &state.Journal{Updated: now.Add(-age), Entries: []state.JournalEntry{{Address: `module.t.user.u["k"]`, Action: action, Step: step, ID: id}}}
	}
	recovering := journal(0, state.Create, state.StepStarted, "")
	recovering.AnswersRestored = true
	for name, c := range map[string]struct {
		other Other
		want  Usage
	}{
		"nothing":                    {Other{}, Free},
		"by its ID":                  {has("user.u", `{"id":"u-1"}`), Owned},
		"by the ID of its import":    {has("user.u", `{"id":"ann"}`), Owned},
		"by the rule, with no ID":    {has("user.u", `{"name":"ann"}`), Owned},
		"another object":             {has("user.u", `{"id":"u-2","name":"ann"}`), Free},
		"another type":               {has("group.g", `{"id":"u-1"}`), Free},
		"in another account":         {has("user.u", `{"id":"u-1","arn":"account-2"}`), Free},
		"a claim":                    {Other{Journal: &state.Journal{Claims: Object{Type: "user", ImportID: "ann"}.Claims()}}, Claimed},
		"created, and not yet saved": {Other{Journal: journal(time.Hour, state.Create, state.StepDone, "u-1")}, Owned},
		"half replaced":              {Other{Journal: journal(0, state.Delete, state.StepDone, "u-1")}, Owned},
		"a create in flight":         {Other{Journal: journal(0, state.Create, state.StepStarted, "")}, Creating},
		"one of a run long dead":     {Other{Journal: journal(time.Hour, state.Create, state.StepStarted, "")}, Free},
		"one of a run in recovery":   {Other{Journal: recovering}, Free},
		"one that it would claim":    {Other{Journal: journal(0, state.Create, state.StepStarted, ""), Rules: map[string]string{"user": "${name}"}}, Free},
	} {
		testenv.Equal(t, name, c.other.UsageOf([]Object{sought}, now), []Usage{c.want})
	}
}

func TestOfTwoThatClaimAnObjectOneGivesWay(t *testing.T) {
	claimed := []Usage{Free, Claimed}
	testenv.Equal(t, "who waits", []bool{ShouldWait("a", "b", claimed), ShouldWait("b", "a", claimed), ShouldWait("a", "b", []Usage{Claimed, Owned})}, []bool{true, false, false})
}

func TestWhichTasksAreOnOneDevice(t *testing.T) {
	with := func(settings ...string) config.Provider {
		block := config.Provider{Name: "fw", Args: map[string]cty.Value{}}
		for i := 0; i < len(settings); i += 2 {
			block.Args[settings[i]] = cty.StringVal(settings[i+1])
		}
		return block
	}
	nested := func(url string) config.Provider {
		return config.Provider{Name: "fw", Args: map[string]cty.Value{"endpoints": cty.TupleVal([]cty.Value{cty.ObjectVal(map[string]cty.Value{"iam": cty.StringVal(url)})})}}
	}
	inEnv := func(host string) config.Provider {
		return config.Provider{Name: "fw", TaskEnv: map[string]string{"FW_HOSTNAME": host, "FW_PASSWORD": "of " + host}}
	}
	defaults := DeviceInEnvironment([]string{"FW_REGION=east", "EDITOR=west"})
	for name, c := range map[string]struct {
		a, b  config.Provider
		apart bool
	}{
		"no settings":                {with(), with(), false},
		"two hosts":                  {with("hostname", "one"), with("hostname", "two"), true},
		"two logins":                 {with("url", "one", "username", "ann", "api_key", "1"), with("url", "one", "username", "bob", "timeout", "5"), false},
		"two spellings":              {with("url", "https://One:443/"), with("hostname", "one", "port", "443"), false},
		"two ports":                  {with("host", "one", "port", "1"), with("host", "one", "port", "2"), true},
		"nested":                     {nested("one"), nested("two"), true},
		"two hosts in task_env":      {inEnv("one"), inEnv("two"), true},
		"one host, given two ways":   {inEnv("one"), with("hostname", "one"), false},
		"the default, spelt out":     {with("region", "east"), with(), false},
		"another than the default":   {with("region", "west"), with(), true},
		"another provider's setting": {with(), config.Provider{Name: "dns", Args: with("server", "one").Args}, false},
	} {
		a, b := DeviceOf(PlaceSettings([]config.Provider{c.a}, "fw_rule")), DeviceOf(PlaceSettings([]config.Provider{c.b}, "fw_rule"))
		testenv.Equal(t, name, []bool{a.DiffersFrom(b, defaults), b.DiffersFrom(a, defaults)}, []bool{c.apart, c.apart})
	}
}
