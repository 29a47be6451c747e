// Package sorted makes sets that are slices, so that they can be stored and compared.
package sorted

import (
	"cmp"
	"slices"
)

// Set returns each value of some lists once, in order. It is nil if there are none, and changes no list.
func Set[T cmp.Ordered](lists ...[]T) []T {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}
