// Package hcltext writes values as HCL that reads back as exactly those values,
// whatever text they hold.
//
// hclwrite's own tokens for a value won't do: it leaves a key such as "for"
// unquoted, and its escape for "${" is ambiguous after another "$".
package hcltext

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/zclconf/go-cty/cty"
)

// Value returns the HCL literal for a known value, indented by two spaces a level.
func Value(value cty.Value) string {
	var out strings.Builder
	write(&out, value, "")
	return out.String()
}

func write(out *strings.Builder, value cty.Value, indent string) {
	switch kind := value.Type(); {
	case value.IsNull():
		out.WriteString("null")
	case kind == cty.String:
		out.WriteString(Quote(value.AsString()))
	case kind == cty.Number:
		out.WriteString(value.AsBigFloat().Text('f', -1))
	case kind == cty.Bool:
		fmt.Fprint(out, value.True())
	case kind.IsObjectType() || kind.IsMapType():
		out.WriteByte('{')
		for key, element := range value.Elements() {
			out.WriteString("\n  " + indent + Quote(key.AsString()) + " = ")
			write(out, element, indent+"  ")
		}
		if value.LengthInt() > 0 {
			out.WriteString("\n" + indent)
		}
		out.WriteByte('}')
	default:
		out.WriteByte('[')
		for i, element := range value.AsValueSlice() {
			if i > 0 {
				out.WriteString(", ")
			}
			write(out, element, indent)
		}
		out.WriteByte(']')
	}
}

// Quote returns text as a quoted string in which nothing interpolates.
func Quote(text string) string {
	var out strings.Builder
	out.WriteByte('"')
	for i, r := range text {
		switch {
		case r == '"' || r == '\\':
			out.WriteByte('\\')
			out.WriteRune(r)
		case r == '\n':
			out.WriteString(`\n`)
		case r > 0xffff && !unicode.IsPrint(r):
			fmt.Fprintf(&out, `\U%08x`, r)
		case !unicode.IsPrint(r), (r == '$' || r == '%') && strings.HasPrefix(strings.TrimLeft(text[i:min(i+3, len(text))], "$%"), "{"):
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			out.WriteRune(r)
		}
	}
	out.WriteByte('"')
	return out.String()
}
