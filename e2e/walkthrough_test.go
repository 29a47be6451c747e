package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// varying matches what differs from one run to the next: times, IDs and durations.
var varying = regexp.MustCompile(`\d{4}-\d\d-\d\d \S+ \S+|[0-9a-f]{8}-[0-9a-f-]{27}|\b\d[\d.ms]*s\b`)

// printed turns a command's output in the manual into a pattern. A line of three dots stands for any lines.
func printed(shown string) *regexp.Regexp {
	pattern := regexp.QuoteMeta(plainly(shown))
	return regexp.MustCompile(`^(?s)` + regexp.MustCompile(` ?\\\.\\\.\\\. ?`).ReplaceAllString(pattern, ".*") + `$`)
}

func plainly(output string) string {
	return strings.Join(strings.Fields(varying.ReplaceAllString(output, "~")), " ")
}

// The test's own Consul, binary and ports take the place of those in the walk-through's first block.
func TestTheWalkThroughPrintsWhatItShows(t *testing.T) {
	s := newSite(t)
	s.useExample("dns")
	s.publishReal("dns", "3.5.0")
	content, err := os.ReadFile("../docs/walkthrough.md")
	must(t, err)
	ownPort := strings.NewReplacer("5300", fmt.Sprint(testenv.Port(t)))
	s.write("named.conf", ownPort.Replace(s.read("named.conf")))
	s.write("lockstep.hcl", fmt.Sprintf("port = %d\n%s", s.port, ownPort.Replace(s.read("lockstep.hcl"))))

	commands := 0
	for _, block := range regexp.MustCompile("(?s)```(hcl|terraform|console)\n(.*?)```").FindAllStringSubmatch(ownPort.Replace(string(content)), -1) {
		if block[1] != "console" {
			contains(t, s.read("lockstep.hcl")+s.read("records/main.tf"), block[2])
			continue
		}
		for _, step := range strings.Split("\n"+block[2], "\n$ ")[1:] {
			commands++
			line, shown, _ := strings.Cut(step, "\n")
			if background, is := strings.CutSuffix(line, " &"); is {
				s.spawn(s.command("sh", "-c", "exec "+background))
				continue
			}
			eventually(t, func() error { // a reader is slower than the daemon
				cmd := s.command("sh", "-c", line)
				cmd.Stdin = strings.NewReader("yes\n")
				output, err := cmd.CombinedOutput()
				return holds(err == nil && printed(shown).MatchString(plainly(string(output))), "%s printed (%v):\n%s", line, err, output)
			})
		}
	}
	must(t, holds(commands > 10, "only %d commands were found", commands))
}
