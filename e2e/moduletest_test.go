package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/driver/moduletest"
	"github.com/lockstep-sync/lockstep/driver/moduletest/verdict"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// withoutConsul runs a test on each engine, at a site that has no Consul and no device.
func withoutConsul(t *testing.T, test func(*site), engines ...string) {
	t.Parallel()
	for _, engine := range testenv.Engines(append([]string{"terraform", "tofu"}, engines...)...) {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			s := siteOn(t, &testenv.Consul{}, nil)
			s.engine = engine
			test(s)
		})
	}
}

func (s *site) testModule(code int, args ...string) (report moduletest.Report) {
	s.t.Helper()
	p := s.expect(code, s.lockstep(append([]string{"module", "test", "-json", "-engine", testenv.Program(s.t, s.engine)}, args...)...))
	must(s.t, json.Unmarshal([]byte(p.Stdout.String()), &report))
	return report
}

func filesIn(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			files[path] = ""
			return err
		}
		text, err := os.ReadFile(filepath.Join(dir, path))
		files[path] = string(text)
		return err
	}))
	return files
}

var wantComment = regexp.MustCompile(`# want( anywhere)?: (\w+ \w+)`)

// judgeModule tests one of testdata/moduletest, whose comments say what is to be found. Nearly all ignore draining.
func (s *site) judgeModule(name string, args ...string) {
	s.t.Helper()
	must(s.t, os.CopyFS(s.path(name), os.DirFS(filepath.Join("testdata/moduletest", name))))
	before := filesIn(s.t, s.path(name))
	var want, got []string
	code := 0
	for path, text := range before {
		for i, line := range strings.Split(text, "\n") {
			match := wantComment.FindStringSubmatch(line)
			if match == nil {
				continue
			}
			place := verdict.Place{File: filepath.Join(name, path), Line: i + 1}
			if match[1] != "" {
				place = verdict.Place{}
			}
			if strings.HasPrefix(match[2], "fault") {
				code = 11
			}
			want = append(want, fmt.Sprint(place, " ", match[2]))
		}
	}
	for flag, file := range map[string]string{"-var-file": "test.tfvars", "-inputs": "inputs.json"} {
		if before[file] != "" {
			args = append(args, flag, filepath.Join(name, file))
		}
	}
	for _, f := range s.testModule(code, append(args, name)...).Findings {
		if f.Check != verdict.Draining {
			got = append(got, fmt.Sprint(f.Place, " ", f.Level, " ", f.Check))
		}
		if f.Mend == "" || f.Level == verdict.Fault && (f.Input == "" || f.Inputs == nil) {
			s.t.Errorf("a finding lacks its mend or its input: %+v", f)
		}
	}
	slices.Sort(want)
	slices.Sort(got)
	equal(s.t, "findings", got, want)
	equal(s.t, "the module's folder", filesIn(s.t, s.path(name)), before)
}

func TestModuleTestPassesTheStarter(t *testing.T) {
	withoutConsul(t, func(s *site) {
		s.run(0, "init")
		contains(s.t, s.run(0, "module", "test", "-engine", testenv.Program(s.t, s.engine), "module"),
			"Note: it ignores draining\n  at     module/main.tf:3\n  input  an instance that is draining", "0 faults, 1 note and 0 not judged")
	}, "terraform-1.5.7")
}

func TestModuleTestRefusesBadInput(t *testing.T) {
	withoutConsul(t, func(s *site) {
		s.write("bad.tfvars", "a = \n")
		s.write("two.json", `{"tasks": {"a": {}, "b": {}}}`)
		s.write("broken/main.tf", "variable \"services\" {}\nresource {\n")
		contains(s.t, s.run(14, "module", "test", "absent"), "there is no folder absent")
		contains(s.t, s.run(15, "module", "test", "-var-file", "bad.tfvars", "echo"), "bad.tfvars:1")
		contains(s.t, s.run(15, "module", "test", "-inputs", "two.json", "echo"), "the inputs of 2 tasks")
		contains(s.t, s.run(16, "module", "test", "-engine", "./absent", "echo"), "no usable Terraform")
		contains(s.t, s.run(11, "module", "test", "-engine", testenv.Program(s.t, s.engine), "broken"), "broken/main.tf line 2")
	})
}
