package failure

import (
	"regexp"
	"strings"
)

var (
	withAddress = regexp.MustCompile(`^\s+with (.+),$`)
	onPlace     = regexp.MustCompile(`^\s+on (.+ line \d+)(?:, in (resource|data) "([^"]+)" "([^"]+)")?`)
	sourceLine  = regexp.MustCompile(`^\s+(?:\d+:|[|│├])`)
)

// ParseText finds the errors in output that is not JSON: that of init, and all
// of it before Terraform 0.15.3. Those engines name a resource's block but not
// its instance, so an Address may be no more than "type.name".
func ParseText(output string) []Diagnostic {
	var found []Diagnostic
	open := false
	for line := range strings.Lines(output) {
		line = strings.TrimRight(strings.TrimPrefix(strings.TrimPrefix(line, "│"), "╷"), " \r\n")
		if summary, ok := strings.CutPrefix(strings.TrimPrefix(line, " "), "Error: "); ok {
			found, open = append(found, Diagnostic{Summary: summary}), true
			continue
		}
		if open = open && line != "╵" && !strings.HasPrefix(strings.TrimSpace(line), "Warning: "); !open {
			continue
		}
		d := &found[len(found)-1]
		if m := withAddress.FindStringSubmatch(line); m != nil {
			d.Address = m[1]
		} else if m := onPlace.FindStringSubmatch(line); m != nil {
			if d.Place = m[1]; d.Address == "" && m[2] != "" {
				d.Address = m[3] + "." + m[4]
			}
		} else if line = strings.TrimSpace(line); line != "" && (d.Place == "" || !sourceLine.MatchString(" "+line)) {
			d.Detail = strings.TrimPrefix(d.Detail+"\n"+line, "\n")
		}
	}
	return found
}
