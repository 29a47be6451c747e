package config

import (
	"regexp"
	"strings"
)

// CTS unquotes a regexp or a filter a second time, so its users double every
// backslash once more. Read as written, such a pattern asks for a backslash in a
// name, matches nothing, and has the task's resources destroyed.

// serviceRegexp reads a pattern for the names of services. An empty one matches all.
func (b *block) serviceRegexp() (string, bool) {
	expression, set := b.literal("regexp")
	if halved, ok := halveBackslashes(expression); ok {
		b.warnf(b.where("regexp"), "regexp has its backslashes doubled for CTS, and is read as `%s`", halved)
		expression = halved
	}
	b.checkRegexps("regexp", expression)
	return expression, set
}

// matchClause finds a selector and the pattern, in either kind of quotes, that it must match.
var matchClause = regexp.MustCompile(`(\S+)(\s+(?:not\s+)?matches\s+)(` + "`[^`]*`" + `|"(?:[^"\\]|\\.)*")`)

// filter reads a filter for Consul. A name or an address never holds a
// backslash, so a pattern for one was doubled for CTS. A tag or a meta value
// may hold one: there both readings make sense, and the text is kept as written.
func (b *block) filter() string {
	filter, _ := b.scalar("filter")
	doubtful := strings.Contains(matchClause.ReplaceAllString(filter, ""), `\\`) && allDoubled(filter)
	read := matchClause.ReplaceAllStringFunc(filter, func(clause string) string {
		parts := matchClause.FindStringSubmatch(clause)
		selector, operator, operand := parts[1], parts[2], parts[3]
		pattern, quote := operand[1:len(operand)-1], operand[:1]
		if quote == `"` { // Consul unquotes these itself
			pattern = strings.ReplaceAll(pattern, `\\`, `\`)
		}
		if _, ok := halveBackslashes(pattern); !ok {
			return clause
		}
		if strings.Contains(selector, "Meta") || strings.Contains(selector, "Tags") {
			doubtful = true
			return clause
		}
		return selector + operator + strings.ReplaceAll(operand, `\\`, `\`)
	})
	switch {
	case read != filter:
		b.warnf(b.where("filter"), "filter has its backslashes doubled for CTS, and is read as: %s", read)
	case doubtful:
		b.warnf(b.where("filter"), "filter is sent to Consul as it stands, where CTS would halve its backslashes: %s", filter)
	}
	return read
}

// halveBackslashes undoes the doubling, if that gives a pattern with an escape.
// Its result is never halved again, so a task can be stored and read back.
func halveBackslashes(pattern string) (string, bool) {
	halved := strings.ReplaceAll(pattern, `\\`, `\`)
	if !allDoubled(pattern) || allDoubled(halved) {
		return "", false
	}
	_, err := regexp.Compile(halved)
	return halved, err == nil
}

func allDoubled(text string) bool {
	return !strings.Contains(strings.ReplaceAll(text, `\\`, ""), `\`)
}
