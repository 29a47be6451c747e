package config

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/internal/hcltext"
)

func TestVariables(t *testing.T) {
	file := filepath.Join(t.TempDir(), "x.tfvars")
	if err := os.WriteFile(file, []byte("a = 1\r\nb = \"$${kept}\"\r\nsource = 1"), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg := mustLoad(t, "a.hcl", taskWith(fmt.Sprintf("variable_files = [%q]\n", file)+`variables = { a = "[2]", day = "2024-01-01", list = [true], api_key = "\"hidden\"" }`))
	same(t, "variables", cfg.Tasks[0].Variables, map[string]string{"a": "[2]", "b": `"\u0024{kept}"`, "day": `"2024-01-01"`, "list": "[true]", "api_key": `"hidden"`})
	same(t, "optional ones", cfg.Tasks[0].OptionalVariables, []string{"b"})
	same(t, "secrets", cfg.Tasks[0].Secrets(), []string{"hidden"})
	same(t, "a secret of digits", mustLoad(t, "a.hcl", taskWith(`variables = { password = "00123456" }`)).Tasks[0].Secrets(), []string{"00123456"})
}

func TestASharedFileMayHoldNamesThatLockstepUses(t *testing.T) {
	file := filepath.Join(t.TempDir(), "x.tfvars")
	if err := os.WriteFile(file, []byte("services = 1\nconsul_kv = 1\nservice_name = 1\naws = 1"), 0o600); err != nil {
		t.Fatal(err)
	}
	settings := fmt.Sprintf("variable_files = [%q]\nproviders = [\"aws\"]\n", file)
	cfg := mustLoad(t, "a.hcl", taskWith(settings)+"\ntask_set \"pool\" {\nmodule = \"./m\"\n"+settings+"for_each \"service\" { tag = \"lb\" }\n}")
	same(t, "the task's", cfg.Tasks[0].OptionalVariables, []string{"aws", "service_name"})
	same(t, "the set's", cfg.TaskSets[0].Template.OptionalVariables, []string{"aws", "service_name"})
}

func TestAStringVariableGetsItsTextInFilesAndInTheAPI(t *testing.T) {
	for _, c := range []struct{ written, asString, asAny string }{
		{`"1.10"`, `"1.10"`, `1.1`},
		{`"007"`, `"007"`, `7`},
		{`"1e3"`, `"1e3"`, `1000`},
		{`" 5 # five"`, `" 5 # five"`, `5`},
		{`"80"`, `80`, `80`}, // which Terraform converts
		{`"[1.10]"`, `"[1.10]"`, `[1.1]`},
		{`"{}"`, `"{}"`, `{}`},
		{`"\"blue\""`, `"blue"`, `"blue"`},
		{`"10.0.0.1"`, `"10.0.0.1"`, `"10.0.0.1"`},
		{`"web (old) [eu]\nsays \"hi\""`, `"web (old) [eu]\nsays \"hi\""`, `"web (old) [eu]\nsays \"hi\""`},
		{`"[::1]:80"`, `"[::1]:80"`, `"[::1]:80"`},
		{`"[::1]"`, `"[::1]"`, `"[::1]"`},
		{`"[prod] web"`, `"[prod] web"`, `"[prod] web"`},
		{`"(none)"`, `"(none)"`, `"(none)"`},
		{`"null"`, `null`, `null`},
		{`1.10`, `1.1`, `1.1`},
	} {
		cfg := mustLoad(t, "a.hcl", taskWith("variables = { v = "+c.written+" }"))
		sent, err := cfg.DecodeTask(cfg.Tasks[0].APIForm())
		if err != nil {
			t.Fatal(err)
		}
		for _, task := range []Task{cfg.Tasks[0], sent} {
			asString, _ := task.Variable("v", cty.String)
			asAny, _ := task.Variable("v", cty.DynamicPseudoType)
			same(t, c.written, []string{hcltext.Value(asString), hcltext.Value(asAny)}, []string{c.asString, c.asAny})
		}
	}
}
