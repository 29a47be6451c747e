//go:build bench || soak

package e2e

import (
	"regexp"
	"strconv"
)

// metric reads one metric that has no labels.
func (d *daemon) metric(name string) float64 {
	d.t.Helper()
	match := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindStringSubmatch(d.ask(200, "GET", "/metrics", ""))
	if match == nil {
		d.t.Fatalf("there is no metric %s", name)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	must(d.t, err)
	return value
}

func (d *daemon) residentMB() float64 { return d.metric("process_resident_memory_bytes") / (1 << 20) }
