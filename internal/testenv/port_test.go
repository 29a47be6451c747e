package testenv

import "testing"

func TestAPortAndTheNextAreGivenOutOnce(t *testing.T) {
	t.Parallel()
	taken := map[int]bool{}
	for range 200 {
		port := Port(t)
		if taken[port] || taken[port+1] {
			t.Fatalf("%d or the port after it is already in use", port)
		}
		taken[port], taken[port+1] = true, true
	}
}
