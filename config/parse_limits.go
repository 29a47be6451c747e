package config

import (
	"bytes"
	"strings"

	"github.com/hashicorp/hcl/hcl/scanner"
	"github.com/hashicorp/hcl/hcl/token"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

const (
	maxDepth = 64
	// maxTokens bounds a parser's memory, which is some 300 bytes for each.
	maxTokens = 2_500_000
)

// checkLength refuses more tokens than a parser can hold. HCL 2 can only lex a whole
// file at once, so HCL 1's scanner counts them. To HCL 2, each line and `$` is one more.
func (r *report) checkLength(name string, src []byte) bool {
	if len(src) <= maxTokens/2 {
		return true
	}
	count, tokens := 0, scanner.New(src)
	tokens.Error = func(token.Pos, string) {} // the parser will say
	for t := tokens.Scan(); t.Type != token.EOF && count <= maxTokens; t = tokens.Scan() {
		count++
		if t.Type != token.COMMENT {
			count += strings.Count(t.Text, "$") + strings.Count(t.Text, "%")
		}
	}
	if count+bytes.Count(src, []byte("\n")) > maxTokens {
		r.errorf(hcl.Range{Filename: name}, "the file has more than the limit of %d lines, words and signs; split it", maxTokens)
		return false
	}
	return true
}

// checkDepth refuses nesting that would exhaust a recursive parser's stack.
func (r *report) checkDepth(name string, src []byte) bool {
	at, ok := withinDepth(name, src)
	if !ok {
		r.errorf(at, "this is nested deeper than the limit of %d", maxDepth)
	}
	return ok
}

func withinDepth(name string, src []byte) (hcl.Range, bool) {
	// Lexing is slow, so a long file's start is tried alone first.
	const head = 64 << 10
	if len(src) > head {
		if at, ok := withinDepth(name, src[:head]); !ok {
			return at, false
		}
	}
	tokens, _ := hclsyntax.LexConfig(src, name, hcl.InitialPos)
	depth, operators := 0, 0
	for _, token := range tokens {
		switch token.Type {
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen, hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
			depth++
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen, hclsyntax.TokenTemplateSeqEnd:
			depth = max(depth-1, 0)
		case hclsyntax.TokenBang, hclsyntax.TokenMinus, hclsyntax.TokenQuestion, hclsyntax.TokenStar:
			operators++ // each is a level to the parser
		case hclsyntax.TokenComma, hclsyntax.TokenEqual, hclsyntax.TokenOQuote:
			operators = 0
		}
		if depth > maxDepth || operators > maxDepth {
			return token.Range, false
		}
	}
	return hcl.Range{}, true
}
