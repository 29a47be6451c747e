//go:build full

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/lockstep-sync/lockstep/driver/moduletest/verdict"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func (s *site) publishModulesProviders() {
	s.publishReal("aws", "4.23.0")
	s.publishReal("dns", "3.5.0")
	s.publishReal("local", "2.9.0")
}

func TestModuleTestFindings(t *testing.T) {
	t.Parallel()
	modules, err := os.ReadDir("testdata/moduletest")
	must(t, err)
	for _, module := range modules {
		if module.Name() == "untouched" { // it has a test of its own
			continue
		}
		t.Run(module.Name(), func(t *testing.T) {
			withoutConsul(t, func(s *site) {
				s.publishModulesProviders()
				s.judgeModule(module.Name())
			})
		})
	}
}

func TestModuleTestPassesTheExamples(t *testing.T) {
	t.Parallel()
	modules, err := filepath.Glob(filepath.Join(testenv.Root(), "examples/*/*/main.tf"))
	must(t, err)
	equal(t, "there are examples", len(modules) > 0, true)
	for _, main := range modules {
		dir := filepath.Dir(main)
		t.Run(filepath.Base(filepath.Dir(dir))+"-"+filepath.Base(dir), func(t *testing.T) {
			withoutConsul(t, func(s *site) {
				s.publishModulesProviders()
				s.write("inputs.json", `{"dependencies": {"address-groups": {"groups": {"billing": [], "search": [], "shop": []}}}}`)
				for _, f := range s.testModule(0, "-inputs", "inputs.json", dir).Findings {
					if f.Level == verdict.NotJudged { // all else was judged
						contains(s.t, f.Message, "provisioners")
					}
				}
			})
		})
	}
}

func TestModuleTestTouchesNothing(t *testing.T) {
	withoutConsul(t, func(s *site) {
		target := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { s.t.Errorf("the device got a %s", r.Method) }))
		defer target.Close()
		s.write("marks/none", "")
		s.write("site.tfvars", fmt.Sprintf("url = %q\nfolder = %q\n", target.URL, s.path("marks")))
		s.env = append(s.env, "TF_CLI_ARGS_apply=-destroy", "TF_WORKSPACE=other")
		s.judgeModule("untouched", "-var-file", "site.tfvars")
		equal(s.t, "what provisioners have made", filesIn(s.t, s.path("marks")), map[string]string{".": "", "none": ""})
	}, "terraform-1.14.3")
}
