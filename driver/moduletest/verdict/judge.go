package verdict

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// judge is one test of one module.
type judge struct {
	sandbox Sandbox
	module  Module
	given   snapshot.Snapshot

	applied  []trial
	findings []Finding
	err      error // the sandbox's first; nothing is run after it
}

// trial is a catalog, and what the module did with it.
type trial struct {
	catalog
	Outcome
	ok bool
}

func (j *judge) run() {
	ordinary := j.apply(j.ordinaryCatalog())
	settled := ordinary
	if j.module.Takes[services].IsUsed {
		settled = j.checkInstances(ordinary)
	} else {
		j.report(cannotPlan(ordinary, j.doubtsWithoutBaseline(ordinary)))
	}
	for _, variable := range otherVariables {
		if j.module.Takes[variable].IsUsed {
			j.checkVariant(settled, settled.emptied(variable), j.isGiven(variable) && variable == consulKV)
		}
	}
	if settled.ok {
		j.checkChanges(settled)
	} else {
		j.report([]Finding{{
			Level: NotJudged, Check: Coverage, Message: "the other checks need a catalog that the module can plan",
			Mend: "See to the errors above, and test again.",
		}})
	}
	j.report(provisioners(j.module))
}

// checkInstances tries each catalog of instances from an empty state. It returns the fullest that the module can apply.
func (j *judge) checkInstances(many trial) trial {
	first := cmp.Or(firstUsed(many.Objects, entriesOf(many.data, services)), slices.Min(slices.Collect(maps.Keys(many.data.Services))))
	one := j.apply(many.only(first))
	ordinary := one
	if many.ok {
		ordinary = many
	}
	j.checkVariant(ordinary, ordinary.emptied(services), false)
	j.report(cannotPlan(one, j.doubtsWithoutBaseline(one)))
	j.report(cannotPlan(many, j.doubtsWithoutBaseline(many)))
	if !ordinary.ok {
		return ordinary
	}
	j.report(coverage(ordinary, j.module, j.isGiven(services)))
	j.checkVariant(ordinary, ordinary.withIPv6(first), false)
	j.checkVariant(ordinary, ordinary.withoutTags(), j.isGiven(services))
	j.checkVariant(ordinary, ordinary.withoutMeta(), j.isGiven(services))
	if !many.ok {
		j.report([]Finding{{
			Level: NotJudged, Check: Coverage, Message: "the checks of several instances need a module that can plan with them",
			Mend: "See to the errors above, and test again.",
		}})
		return one
	}

	settled := j.checkPair(one, many, first)
	j.checkCost(many, first)
	if _, isOfSet := j.module.Takes[serviceName]; !isOfSet && !j.isGiven(services) {
		if both := j.checkVariant(many, many.withSecondService(), true); both.ok {
			return both
		}
	}
	return settled
}

// checkVariant tries a catalog that differs from a baseline in one way. If the baseline plans, with the same mocks,
// that difference is to blame for any error. It is only noted, if the operator's task may well never meet it.
func (j *judge) checkVariant(baseline trial, variant catalog, isUnlikely bool) trial {
	t := j.apply(variant)
	doubts := doubtsOfMocks
	if !baseline.ok {
		doubts = j.doubtsWithoutBaseline(t)
	}
	found := cannotPlan(t, doubts)
	for i := range found {
		if isUnlikely && found[i].Level == Fault && found[i].Check == CannotPlan {
			found[i].Level = Note
		}
	}
	j.report(found)
	return t
}

// checkPair gives two instances of a service one ID, and then one host. It returns the catalog that has the two.
func (j *judge) checkPair(one, many trial, first string) trial {
	withPair, second := many.withPeerOf(first)
	pair := j.apply(withPair)
	if !pair.ok {
		j.report(cannotPlan(pair, doubtCopies))
		return many
	}
	j.report(twins(pair, pair, one, j.module))

	sameID := j.checkVariant(pair, pair.withOneID(first, second), false)
	j.report(twins(sameID, j.apply(pair.withOwnIDs(first, second)), one, j.module))
	j.report(lost(pair, sameID, j.module, pair.data.Services[first].Address, pair.data.Services[second].Address))

	apart := j.apply(pair.withOwnPorts(first, second))
	if !apart.ok {
		j.report(cannotPlan(apart, doubtPorts))
		return pair
	}
	sameHost := j.checkVariant(apart, apart.onOneHost(first, second), false)
	j.report(twins(sameHost, apart, one, j.module))
	j.report(lost(apart, sameHost, j.module, firstPort, secondPort))
	return pair
}

func (j *judge) checkCost(many trial, first string) {
	small, large := j.apply(many.withCopies(first, smallCatalog)), j.apply(many.withCopies(first, largeCatalog))
	doubts := j.doubtsWithoutBaseline(large)
	if j.isGiven(services) {
		doubts = doubtCopies
	}
	j.report(cannotPlan(large, doubts))
	j.report(cost(small, large, j.module))
}

// checkChanges plans against what a catalog has left: with the same data, with an entry gone, and with one draining.
func (j *judge) checkChanges(settled trial) {
	again := j.plan(settled, settled.again())
	if !again.ok {
		j.report(cannotPlan(again, j.doubtsWithoutBaseline(again)))
		return
	}
	j.report(secondRun(again, j.module))

	for _, variable := range append([]string{services}, otherVariables...) {
		if !j.module.Takes[variable].IsUsed {
			continue
		}
		all := entriesOf(settled.data, variable)
		for _, key := range leavers(settled, all, variable) {
			left := j.plan(settled, settled.without(variable, key))
			j.report(cannotPlan(left, j.doubtsWithoutBaseline(left)))
			j.report(disturbed(left, again, all, key, j.module))
		}
	}
	if key := firstUsed(settled.Objects, entriesOf(settled.data, services)); key != "" {
		draining := j.plan(settled, settled.withDraining(key))
		j.report(cannotPlan(draining, doubtsOfMocks))
		j.report(ignoresDraining(draining, again, j.module))
	}
}

// apply runs no catalog twice.
func (j *judge) apply(c catalog) trial {
	if i := slices.IndexFunc(j.applied, func(t trial) bool { return reflect.DeepEqual(t.data, c.data) }); i >= 0 {
		return trial{c, j.applied[i].Outcome, j.applied[i].ok}
	}
	t := j.try(c, j.sandbox.Apply)
	j.applied = append(j.applied, t)
	return t
}

func (j *judge) plan(settled trial, c catalog) trial {
	return j.try(c, func(data snapshot.Snapshot) (Outcome, error) { return j.sandbox.Plan(settled.Outcome, data) })
}

func (j *judge) try(c catalog, run func(snapshot.Snapshot) (Outcome, error)) trial {
	t := trial{catalog: c}
	if j.err == nil {
		t.Outcome, j.err = run(c.data)
	}
	t.ok = j.err == nil && len(t.Errors) == 0
	return t
}

// report keeps one finding of a check for each line: the first, unless a later one is surer.
func (j *judge) report(found []Finding) {
	for _, f := range found {
		i := slices.IndexFunc(j.findings, func(known Finding) bool {
			return known.Check == f.Check && known.Place == f.Place && (f.Line > 0 || known.Message == f.Message)
		})
		switch {
		case i < 0:
			j.findings = append(j.findings, f)
		case j.findings[i].Level != Fault && f.Level == Fault:
			j.findings[i] = f
		}
	}
}

func (j *judge) isGiven(variable string) bool { return len(entriesOf(j.given, variable)) > 0 }
