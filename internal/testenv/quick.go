//go:build !full

package testenv

// Full is whether the tests were built with the tag "full", as `make test-all` does.
const Full = false
