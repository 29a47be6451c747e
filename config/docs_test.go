package config

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func readAll(t *testing.T, patterns ...string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		if len(paths) == 0 {
			t.Fatalf("nothing matches %s", pattern)
		}
		for _, path := range paths {
			content, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			texts[path] = string(content)
		}
	}
	return texts
}

// In the docs, a block marked hcl is Lockstep's configuration, and one marked terraform is not.
func TestEveryConfigInTheDocsLoads(t *testing.T) {
	t.Setenv("VPC_ID", "vpc-1")
	examples := readAll(t, "../examples/*/lockstep.hcl", "../packaging/deb/lockstep.hcl", "../cmd/lockstep/starter/lockstep.hcl")
	for path, page := range readAll(t, "../README.md", "../docs/*.md") {
		for _, match := range regexp.MustCompile("(?s)```hcl\n(.*?)```").FindAllStringSubmatch(page, -1) {
			examples[path+": "+match[1]] = match[1] + `terraform_provider "device" {}` // which the pages take for granted
		}
	}
	for place, text := range examples {
		if cfg, err := load(t, "a.hcl", text); err != nil {
			t.Errorf("%s: %v", place, err)
		} else if len(cfg.Warnings) > 0 {
			t.Errorf("%s: %v", place, cfg.Warnings)
		}
	}
}

func TestEveryLinkInTheDocsLeadsSomewhere(t *testing.T) {
	pages := readAll(t, "../README.md", "../CHANGELOG.md", "../docs/*.md")
	notInAnchor := regexp.MustCompile(`[^a-z0-9_ \n#-]`)
	for path, page := range pages {
		for _, match := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(page, -1) {
			target := filepath.Join(filepath.Dir(path), cmp.Or(match[1], filepath.Base(path)))
			headings := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(pages[target]), ""), " ", "-")
			if _, err := os.Stat(target); err != nil || match[2] != "" && !strings.Contains(headings, "#-"+match[2]+"\n") {
				t.Errorf("%s: the link %s leads nowhere", path, match[0])
			}
		}
	}
}

func TestEverySettingIsDocumented(t *testing.T) {
	page := readAll(t, "../docs/configuration.md")["../docs/configuration.md"]
	asks := regexp.MustCompile(`\.(?:text|scalar|required|choice|boolean|integer|duration|size|list|dictionary|child|each|eachLabelled|rename)\("(\w+)"`)
	count := 0
	for path, source := range readAll(t, "*.go") {
		for _, match := range asks.FindAllStringSubmatch(source, -1) {
			if count++; !strings.HasSuffix(path, "_test.go") && !regexp.MustCompile("(## |`[^`\n]*\\b)"+match[1]+"\\b").MatchString(page) {
				t.Errorf("%s reads %s, which docs/configuration.md does not mention", path, match[1])
			}
		}
	}
	if count < 100 {
		t.Errorf("only %d settings were found in the source", count)
	}
}
