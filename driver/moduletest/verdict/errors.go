package verdict

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// This file decides whether an error is the module's, or may come from something that was made up for it.

const mendKeys = `Key by the keys of var.services, which are unique, or gather the instances of one key with "..." after the value.`

// A doubt is the reason not to blame the module for an error, and what would settle it. It is zero if there is none.
type doubt struct{ reason, mend string }

type doubts func(Error) doubt

var (
	// ofMocks matches the summaries of errors in talking to a provider.
	ofMocks = regexp.MustCompile(`^(Plugin |Provider (produced|returned)|Request cancelled|rpc error)`)
	// ofSource matches those that no value can cause.
	ofSource = regexp.MustCompile(`^(Reference to undeclared|Unsupported (argument|block type)|Call to unknown function|Invalid (resource type|data source)$)`)
	ofMeta   = regexp.MustCompile(`\.(node_)?meta\b`)
)

func (e Error) isCollision() bool { return e.Summary == "Duplicate object key" }

// cannotPlan gives each error of a trial its finding.
func cannotPlan(t trial, doubtOf doubts) (found []Finding) {
	for _, e := range t.Errors {
		f := Finding{Level: Fault, Check: CannotPlan, Message: "can't plan " + t.title, Place: e.Place, Detail: strings.TrimSuffix(e.Summary+": "+e.Detail, ": "), Mend: t.mend}
		switch d := doubtOf(e); {
		case d != doubt{}:
			f.Level, f.Message, f.Mend = NotJudged, fmt.Sprintf("it fails %s, but %s", t.title, d.reason), d.mend
		case e.isCollision():
			f.Check, f.Message, f.Mend = KeysCollide, "keys collide "+t.title, mendKeys
		case ofSource.MatchString(e.Summary):
			f.Message, f.Mend = "can't plan with any catalog", "Mend that line."
		case t.mend == mendOrdinary && ofMeta.MatchString(e.Expression):
			f.Message, f.Mend = "can't plan for an instance that lacks some meta", mendMeta
		case t.mend == mendOrdinary && strings.Contains(e.Expression, ".tags"):
			f.Message, f.Mend = "can't plan for an instance that lacks some tags", mendTags
		}
		found = append(found, t.found(f))
	}
	return found
}

const mendInspect = "Preview the task against its device, with `lockstep start -inspect`."

// doubtsOfMocks are all that remain where the same mocks have served for another catalog.
func doubtsOfMocks(e Error) doubt {
	if ofMocks.MatchString(e.Summary) {
		return doubt{"the mock provider may be the cause", mendInspect}
	}
	return doubt{}
}

// doubtsWithoutBaseline doubt each error of an expression that is computed from something made up.
// Instances are not counted as that, since Consul could give them, unless the module is evidently for others.
func (j *judge) doubtsWithoutBaseline(t trial) doubts {
	return func(e Error) doubt {
		madeUp := slices.IndexFunc(e.Variables, func(name string) bool { return slices.Contains(j.module.MadeUp, name) })
		isOfMadeUp := func(variable string) bool {
			return slices.Contains(e.Variables, variable) && !j.isGiven(variable) && len(entriesOf(t.data, variable)) > 0
		}
		isOfCatalog := isOfMadeUp(services) || slices.ContainsFunc(otherVariables, isOfMadeUp)
		switch {
		case ofSource.MatchString(e.Summary):
			return doubt{}
		case e.Mocked != "":
			return doubt{"the made-up attributes of " + e.Mocked + " may be the cause", mendInspect}
		case e.isCollision() && !isOfMadeUp(consulKV):
			return doubt{}
		case madeUp >= 0 && e.Variables[madeUp] == dependencies:
			return doubt{"the outputs that var.dependencies lacks may be the cause", `Pass the outputs that it needs with -inputs, under "dependencies".`}
		case madeUp >= 0:
			return doubt{"the made-up value of var." + e.Variables[madeUp] + " may be the cause", "Pass a real one with -var-file."}
		case isOfMadeUp(consulKV):
			return doubt{"the made-up keys in var.consul_kv may be the cause", "Pass real ones with -inputs."}
		case isOfCatalog && (e.LooksUp || strings.Contains(e.Detail, "validation rule") || strings.Contains(e.Expression, "cts_user_defined_meta")):
			return doubt{"the module seems to be for other data than the made-up catalog has", "Pass such data with -inputs."}
		}
		return doubtsOfMocks(e)
	}
}

func doubtCopies(Error) doubt {
	return doubt{"those are copies of one instance, with its tags and meta", "Pass two instances of one service with -inputs, and see that no meta has to be unique."}
}

func doubtPorts(Error) doubt {
	return doubt{"the module may be only for certain ports, so two instances on one host were not tried", "Nothing, if a service's instances always have one port."}
}
