package filter

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/hashicorp/go-bexpr/grammar"
)

// formula is a filter's text, or a part of one. It has no more parentheses than it
// needs, since each level of them multiplies the work of Consul's parser.
type formula struct {
	text     string
	operator operator // the outermost
}

// operator is in the order in which they bind.
type operator int

const (
	noOperator operator = iota
	andOperator
	orOperator
)

// constant is a formula that always holds, or never.
func constant(holds bool) formula {
	if holds {
		return formula{}
	}
	return formula{"Checks is empty and Checks is not empty", andOperator}
}

// within returns the text as the operand of an operator.
func (f formula) within(outer operator) string {
	if f.operator > outer {
		return "(" + f.text + ")"
	}
	return f.text
}

func not(f formula) formula {
	if f == constant(true) || f == constant(false) {
		return constant(f == constant(false))
	}
	return formula{text: "not " + f.within(noOperator)}
}

func and(a, b formula) formula { return join(a, b, andOperator, " and ", constant(true)) }
func or(a, b formula) formula  { return join(a, b, orOperator, " or ", constant(false)) }

// join leaves out an operand that is neutral, and gives way to one that decides alone.
func join(a, b formula, op operator, word string, neutral formula) formula {
	switch {
	case a == neutral || b == not(neutral):
		return b
	case b == neutral || a == not(neutral):
		return a
	}
	return formula{a.within(op) + word + b.within(op), op}
}

// rewrite puts a formula in the place of each clause. negated is true under an odd number of nots.
func rewrite(e grammar.Expression, negated bool, replace func(clause *grammar.MatchExpression, negated bool) formula) formula {
	switch e := e.(type) {
	case *grammar.UnaryExpression:
		return not(rewrite(e.Operand, !negated, replace))
	case *grammar.BinaryExpression:
		left, right := rewrite(e.Left, negated, replace), rewrite(e.Right, negated, replace)
		if e.Operator == grammar.BinaryOpAnd {
			return and(left, right)
		}
		return or(left, right)
	default:
		return replace(e.(*grammar.MatchExpression), negated)
	}
}

var comparisons = map[grammar.MatchOperator]string{
	grammar.MatchEqual: "==", grammar.MatchNotEqual: "!=",
	grammar.MatchIn: "contains", grammar.MatchNotIn: "not contains",
	grammar.MatchMatches: "matches", grammar.MatchNotMatches: "not matches",
	grammar.MatchIsEmpty: "is empty", grammar.MatchIsNotEmpty: "is not empty",
}

var identifier = regexp.MustCompile(`^[a-zA-Z]\w*$`)

// spell writes a clause as it was meant.
func spell(clause *grammar.MatchExpression) formula {
	text := clause.Selector.Path[0]
	for _, name := range clause.Selector.Path[1:] {
		if identifier.MatchString(name) {
			text += "." + name
		} else {
			text += "[" + quote(name) + "]"
		}
	}
	text += " " + comparisons[clause.Operator]
	if clause.Value != nil {
		text += " " + quote(clause.Value.Raw)
	}
	return formula{text: text}
}

// quote writes a string for Consul, to which even an escaped double quote ends it.
func quote(text string) string {
	quoted := strconv.Quote(text)
	return `"` + strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `\x22`) + `"`
}
