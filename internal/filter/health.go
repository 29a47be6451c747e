package filter

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/go-bexpr/grammar"
)

// health is that of an instance: its worst check, or passing if it has none.
type health int

const (
	passing health = iota
	warning
	critical // or any status that Consul has no meaning for
	maintenance
)

// words has what each health is called. Maintenance is a critical check with a special ID, and so has two.
var words = [...][]string{passing: {"passing"}, warning: {"warning"}, critical: {"critical"}, maintenance: {"critical", "maintenance"}}

// atLeast has, for each health, Consul's words for an instance that is no better.
var atLeast = [...]formula{
	passing:         constant(true),
	warning:         {text: `Checks.Status != "passing"`},
	critical:        {text: `Checks.Status not matches "^(passing|warning)$"`},
	maintenance:     {text: `Checks.CheckID matches "^(_node_maintenance$|_service_maintenance:)"`},
	maintenance + 1: constant(false),
}

// hasAnyOf takes healths in order, and says each run of neighbours with its two ends.
func hasAnyOf(healths []health) formula {
	f := constant(false)
	for i := 0; i < len(healths); i++ {
		best := healths[i]
		for i+1 < len(healths) && healths[i+1] == healths[i]+1 {
			i++
		}
		f = or(f, and(atLeast[best], not(atLeast[healths[i]+1])))
	}
	return f
}

// opposites has the operator that each negative one denies.
var opposites = map[grammar.MatchOperator]grammar.MatchOperator{
	grammar.MatchNotEqual:   grammar.MatchEqual,
	grammar.MatchNotIn:      grammar.MatchIn,
	grammar.MatchNotMatches: grammar.MatchMatches,
	grammar.MatchIsNotEmpty: grammar.MatchIsEmpty,
}

func valueOf(clause *grammar.MatchExpression) string {
	if clause.Value == nil {
		return ""
	}
	return clause.Value.Raw
}

// readChecks fills in healths, and refuses what Consul can't be asked.
func (f Filter) readChecks() (err error) {
	var ofOneCheck *grammar.MatchExpression
	for _, clause := range f.clauses {
		switch path := clause.Selector.Path; {
		case !selects(clause, "Checks") || len(path) == 1:
		case len(path) == 2 && path[1] == "Status":
			if f.healths[clause], err = healthsOf(clause); err != nil {
				return err
			}
		case slices.Contains(path, "Status"):
			return fmt.Errorf("there is no %s; write Checks.Status, which is the instance's worst check", clause.Selector)
		default:
			ofOneCheck = clause
			if err := checkDenial(clause); err != nil {
				return err
			}
		}
	}
	switch {
	case !f.choosesHealth():
		return nil
	case ofOneCheck != nil:
		return fmt.Errorf("a status can't be tied to the check that %[1]s picks; write Checks.Status alone, for the instance's worst check, or %[1]s alone, for the passing instances that have such a check", ofOneCheck.Selector)
	case !slices.ContainsFunc([]health{passing, warning, critical, maintenance}, f.canTake):
		return errors.New(`no instance can match it, since Checks.Status is its one worst check; for either of two, write Checks.Status == "passing" or Checks.Status == "warning"`)
	}
	return nil
}

// checkDenial refuses a clause such as `Checks.Name != "disk"`, which any other check would satisfy.
// With an empty value, it plainly asks for a check that has the field.
func checkDenial(clause *grammar.MatchExpression) error {
	opposite, denies := opposites[clause.Operator]
	if !denies || valueOf(clause) == "" {
		return nil
	}
	affirmed := *clause
	affirmed.Operator = opposite
	return fmt.Errorf("%s holds if any one check differs; for an instance with no such check, write: %s", spell(clause).text, not(spell(&affirmed)).text)
}

// healthsOf returns those that a clause on Checks.Status takes, in order.
func healthsOf(clause *grammar.MatchExpression) (taken []health, err error) {
	operator, denies := opposites[clause.Operator]
	if !denies {
		operator = clause.Operator
	}
	value := valueOf(clause)
	matches := func(word string) bool { return word == value }
	switch operator {
	case grammar.MatchIn:
		matches = func(word string) bool { return strings.Contains(word, value) }
	case grammar.MatchMatches:
		pattern, err := regexp.Compile(value)
		if err != nil {
			return nil, err
		}
		matches = pattern.MatchString
	}
	namesAny := false
	for h, names := range words {
		isNamed := slices.ContainsFunc(names, matches)
		namesAny = namesAny || isNamed
		if isNamed != denies {
			taken = append(taken, health(h))
		}
	}
	if !namesAny && value != "" {
		return nil, fmt.Errorf(`%q fits no status; write "passing", "warning", "critical" or "maintenance", or for any of them %s`, value, AnyHealth)
	}
	return taken, nil
}

// canTake reports whether some instance of a health could match.
func (f Filter) canTake(h health) bool {
	return rewrite(f.root, false, func(clause *grammar.MatchExpression, _ bool) formula {
		if healths, isStatus := f.healths[clause]; isStatus {
			return constant(slices.Contains(healths, h))
		}
		return spell(clause)
	}) != constant(false)
}
