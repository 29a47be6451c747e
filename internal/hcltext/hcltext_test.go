package hcltext

import (
	"math/rand/v2"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

func TestAnyTextReadsBack(t *testing.T) {
	pieces := []string{"$", "%", "{", "}", "~", `"`, `\`, "\n", "\r", "\t", "\x00", "n", "u0024", "for", " ", "é", "\u0301", "🙂", "\u2028", "\U000e0001"}
	random := rand.New(rand.NewPCG(1, 1))
	for range 4000 {
		text := ""
		for range random.IntN(7) {
			text += pieces[random.IntN(len(pieces))]
		}
		want := cty.ObjectVal(map[string]cty.Value{text: cty.TupleVal([]cty.Value{cty.StringVal(text), cty.NumberFloatVal(-1.5), cty.True})})
		expr, diags := hclsyntax.ParseExpression([]byte(Value(want)), "", hcl.InitialPos)
		if got, more := expr.Value(nil); diags.HasErrors() || more.HasErrors() || !got.RawEquals(want) {
			t.Fatalf("%q was written as %s: %v %v", text, Value(want), diags, more)
		}
	}
}
