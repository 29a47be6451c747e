package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// manualPage is the text of a page in docs.
type manualPage string

// readPage replaces each old text by the new one that follows it, so that the page has the test's own ports and paths.
func readPage(t *testing.T, name string, oldNew ...string) manualPage {
	content, err := os.ReadFile("../docs/" + name)
	must(t, err)
	return manualPage(strings.NewReplacer(oldNew...).Replace(string(content)))
}

// blocks returns the page's code blocks in a language.
func (p manualPage) blocks(language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(p), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// shownCommand is a line that the manual has its reader type, with the output that it shows.
type shownCommand struct{ line, output string }

func (p manualPage) commands() (commands []shownCommand) {
	for _, block := range p.blocks("console") {
		for _, step := range strings.Split("\n"+block, "\n$ ")[1:] {
			line, output, _ := strings.Cut(step, "\n")
			commands = append(commands, shownCommand{line, output})
		}
	}
	return commands
}

// varying matches what differs from one run to the next: times, durations, IDs, digests and the user.
var varying = regexp.MustCompile(strings.Join([]string{
	`\d{4}-\d\d-\d\d \S+ \S+`, `\b\d[\d.ms]*s\b`,
	`[0-9a-f]{8}-[0-9a-f-]{27}`, `(pause|resume|rollout) [a-z2-7]{8,12}\b`, `\b[0-9a-f]{8,}\b`,
	`\S+ \(user \S+`,
}, "|"))

func plainly(output string) string {
	return strings.Join(strings.Fields(varying.ReplaceAllString(output, "$1~")), " ")
}

// matches reports whether the manual shows this output. Three dots there stand for any text.
func (c shownCommand) matches(output string) bool {
	pattern := regexp.MustCompile(` ?\\\.\\\.\\\. ?`).ReplaceAllString(regexp.QuoteMeta(plainly(c.output)), ".*")
	return regexp.MustCompile(`^(?s)` + pattern + `$`).MatchString(plainly(output))
}

// onlyLooks matches the commands that change nothing, and that show what the daemon does in its own time.
var onlyLooks = regexp.MustCompile(`^(dig|lockstep (status|why|task list|task show|state list))\b`)

var endsInError = regexp.MustCompile(`(^|\n)Error: .*\n?$`)

// follow types a command, and answers yes. It must print what is shown, and fail only if that ends in an error.
func (s *site) follow(c shownCommand) {
	s.t.Helper()
	if background, is := strings.CutSuffix(c.line, " &"); is {
		s.spawn(s.command("sh", "-c", "exec "+background))
		return
	}
	var output []byte
	try := func() (err error) {
		cmd := s.command("sh", "-c", c.line)
		cmd.Stdin = strings.NewReader("yes\n")
		output, err = cmd.CombinedOutput()
		return holds((err != nil) == endsInError.MatchString(c.output) && c.matches(string(output)), "%s printed (%v):\n%s", c.line, err, output)
	}
	if onlyLooks.MatchString(c.line) { // a reader is slower than the daemon
		eventually(s.t, try)
	} else {
		must(s.t, try())
	}
	s.t.Logf("$ %s\n%s", c.line, output)
}

// The test's own Consul, binary and ports take the place of those in the walk-through's first block.
func TestTheWalkThroughPrintsWhatItShows(t *testing.T) {
	s := newSite(t)
	s.useExample("dns")
	s.publishReal("dns", "3.5.0")
	port := fmt.Sprint(testenv.Port(t))
	s.write("named.conf", strings.ReplaceAll(s.read("named.conf"), "5300", port))
	s.write("lockstep.hcl", fmt.Sprintf("port = %d\n%s", s.port, strings.ReplaceAll(s.read("lockstep.hcl"), "5300", port)))

	page := readPage(t, "walkthrough.md", "5300", port)
	contains(t, s.read("lockstep.hcl"), page.blocks("hcl")...)
	contains(t, s.read("records/main.tf"), page.blocks("terraform")...)
	commands := page.commands()
	must(t, holds(len(commands) > 10, "only %d commands were found", len(commands)))
	for _, command := range commands {
		s.follow(command)
	}
}
