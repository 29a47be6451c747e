package statefile

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// This file spells the addresses of objects as Terraform does, and takes them apart.

// Address is the address of a resource's instance, taken apart.
type Address struct {
	Module, Type, Name string
	Key                any    // a string, a float64 or nil
	Block              string // the address with no key of any module or of its own
}

// ParseAddress returns the zero value for what is not a managed resource's address.
func ParseAddress(text string) (a Address) {
	steps, problems := hclsyntax.ParseTraversalAbs([]byte(text), "", hcl.InitialPos)
	var names []string
	var starts []int
	for _, step := range steps {
		switch a.Key = nil; step := step.(type) {
		case hcl.TraverseRoot:
			names, starts = append(names, step.Name), append(starts, 0)
		case hcl.TraverseAttr:
			names, starts = append(names, step.Name), append(starts, step.SrcRange.Start.Byte)
		case hcl.TraverseIndex:
			if step.Key.Type() == cty.String {
				a.Key = step.Key.AsString()
			} else {
				a.Key, _ = step.Key.AsBigFloat().Float64()
			}
		}
	}
	n := len(names)
	if problems.HasErrors() || n < 2 || n%2 != 0 {
		return Address{}
	}
	a.Module, a.Type, a.Name, a.Block = text[:starts[n-2]], names[n-2], names[n-1], strings.Join(names, ".")
	return a
}

func (a Address) resource() string { return strings.TrimPrefix(a.Module+"."+a.Type+"."+a.Name, ".") }

func (a Address) String() string { return a.resource() + indexOf(a.Key) }

// resourceOf matches an address up to its resource's name. A key is a number, or is quoted.
var resourceOf = regexp.MustCompile(`^(?:module\.[^.\[]+(?:\[(?:\d+|"(?:[^"\\]|\\.)*")\])?\.)*([^.]+)\.`)

// TypeAt returns the type of the resource at an address.
func TypeAt(address string) string {
	if match := resourceOf.FindStringSubmatch(address); match != nil {
		return match[1]
	}
	return ""
}

// Keyed returns the address of the object that a resource has for one key of its for_each.
func Keyed(resource, key string) string { return resource + indexOf(key) }

// indexOf spells an instance's key as Terraform does in an address.
func indexOf(key any) string {
	switch key := key.(type) {
	case string:
		return "[" + quote(key) + "]"
	case float64:
		return fmt.Sprintf("[%d]", int(key))
	}
	return ""
}

var escapeKey = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`, "\t", `\t`, "${", "$${", "%{", "%%{")

// quote has Terraform's own escapes for a key, which are neither Go's nor hcltext's.
func quote(key string) string {
	var out strings.Builder
	for _, r := range escapeKey.Replace(key) {
		switch {
		case unicode.IsPrint(r):
			out.WriteRune(r)
		case r > 0xffff:
			fmt.Fprintf(&out, `\U%08x`, r)
		default:
			fmt.Fprintf(&out, `\u%04x`, r)
		}
	}
	return `"` + out.String() + `"`
}

// InModule returns an address with its top module renamed.
func InModule(address, from, to string) string {
	if rest, found := strings.CutPrefix(address+".", "module."+from+"."); found {
		return strings.TrimSuffix("module."+to+"."+rest, ".")
	}
	return address
}

const deposedMark = " (deposed "

// PlaceOf returns an object's key in Objects. deposed is empty for a current object, and
// else the key of an old one that a replacement has pushed aside.
func PlaceOf(address, deposed string) string {
	if deposed == "" {
		return address
	}
	return address + deposedMark + deposed + ")"
}

// CutDeposed undoes PlaceOf. The key of a current object is empty.
func CutDeposed(place string) (address, key string) {
	if i := strings.LastIndex(place, deposedMark); i >= 0 && strings.HasSuffix(place, ")") {
		return place[:i], place[i+len(deposedMark) : len(place)-1]
	}
	return place, ""
}
