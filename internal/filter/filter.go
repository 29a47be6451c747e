// Package filter reads the filters that choose a service's instances.
//
// To Consul, a clause on Checks.Status holds if it does for any one check. So
// `Checks.Status != "critical"` would take an instance with a critical check beside a
// passing one, and leave out one with no check. Here such a clause is about the
// instance's health, and Consul is sent a filter that says so.
package filter

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/go-bexpr/grammar"
)

// AnyHealth is a filter that takes every instance, whatever its health.
const AnyHealth = `Checks.Status != ""`

// Filter is one that has been read and checked. The zero Filter takes every passing instance.
type Filter struct {
	root    grammar.Expression
	clauses []*grammar.MatchExpression
	healths map[*grammar.MatchExpression][]health // that each clause on Checks.Status takes
}

// maxSteps bounds the parser, whose work multiplies with each level of parentheses.
const maxSteps = 5_000_000

var stringLiteral = regexp.MustCompile("`[^`]*`" + `|"[^"]*"`)

// Parse reads a filter. Whether its other selectors exist is for Consul to say.
func Parse(text string) (Filter, error) {
	if text == "" {
		return Filter{}, nil
	}
	// This grammar is newer than Consul's, and would read "/path" as a JSON pointer and drop its slash.
	escaped := stringLiteral.ReplaceAllStringFunc(text, func(literal string) string {
		if rest, found := strings.CutPrefix(literal, `"/`); found {
			return `"\x2f` + rest
		}
		return literal
	})
	root, err := grammar.Parse("", []byte(escaped), grammar.MaxExpressions(maxSteps))
	if err != nil {
		return Filter{}, explainSyntax(err)
	}
	f := Filter{root: root.(grammar.Expression), healths: map[*grammar.MatchExpression][]health{}}
	f.clauses = clausesOf(f.root)
	return f, f.readChecks()
}

func explainSyntax(err error) error {
	cause, _, _ := strings.Cut(err.Error(), "\n")
	if strings.Contains(cause, "max number of expres") { // the parser keeps that error to itself
		return errors.New("its parentheses are nested too deeply")
	}
	return fmt.Errorf(`%s; a filter looks like: "v2" in Service.Tags and (Checks.Status == "passing" or Checks.Status == "warning")`, cause)
}

func clausesOf(e grammar.Expression) []*grammar.MatchExpression {
	switch e := e.(type) {
	case *grammar.UnaryExpression:
		return clausesOf(e.Operand)
	case *grammar.BinaryExpression:
		return append(clausesOf(e.Left), clausesOf(e.Right)...)
	default:
		return []*grammar.MatchExpression{e.(*grammar.MatchExpression)}
	}
}

// selects reports whether a clause is about some field, or about a part of it.
func selects(clause *grammar.MatchExpression, path ...string) bool {
	own := clause.Selector.Path
	return len(own) >= len(path) && slices.Equal(own[:len(path)], path)
}

// choosesHealth reports whether the filter says which healths it takes. If not, it takes only passing instances.
func (f Filter) choosesHealth() bool { return len(f.healths) > 0 }

// ChoosesKind reports whether the filter says anything of proxies and gateways.
func (f Filter) ChoosesKind() bool {
	return slices.ContainsFunc(f.clauses, func(clause *grammar.MatchExpression) bool {
		return selects(clause, "Service", "Kind") || selects(clause, "Service", "Proxy")
	})
}

// ForConsul returns the text that means to Consul what a filter says, and whether only passing
// instances are to be asked for. A filter that has nothing on checks is Consul's to judge.
func ForConsul(text string) (sent string, passingOnly bool, err error) {
	if !strings.Contains(text, "Checks") { // the grammar has one way to spell a selector's first word
		return text, true, nil
	}
	f, err := Parse(text)
	if err != nil || !f.choosesHealth() {
		return text, true, err
	}
	return rewrite(f.root, false, func(clause *grammar.MatchExpression, _ bool) formula {
		if healths, isStatus := f.healths[clause]; isStatus {
			return hasAnyOf(healths)
		}
		return spell(clause)
	}).text, false, nil
}

// WithoutChecks returns, for Consul, a filter that takes each instance which this one
// would take if its checks were right. It is empty if that is every instance.
func (f Filter) WithoutChecks() string {
	if f.root == nil {
		return ""
	}
	return rewrite(f.root, false, func(clause *grammar.MatchExpression, negated bool) formula {
		if selects(clause, "Checks") {
			return constant(!negated)
		}
		return spell(clause)
	}).text
}
