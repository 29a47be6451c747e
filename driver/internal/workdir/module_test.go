package workdir

import (
	"testing"

	"github.com/hashicorp/hcl/v2/ext/typeexpr"

	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// withModule returns a folder whose task's downloaded module has more files.
func withModule(t *testing.T, contents map[string]string) Dir {
	d := withDownload(t)
	write(t, d.Path(modulesDir, "web"), contents)
	return d
}

func declaredTypes(d Dir) map[string]string {
	types := map[string]string{}
	for name, kind := range d.Declared().Variables {
		types[name] = typeexpr.TypeString(kind)
	}
	return types
}

func TestWhatAModuleDeclares(t *testing.T) {
	d := withModule(t, map[string]string{
		"variables.tf": `
variable "port" { type = string }
variable "zones" { type = list(string) }
variable "odd" { type = nonsense }
output "vip" { value = 1 }
output "key" { sensitive = true }
output "lease" { ephemeral = true }`,
		"a_override.tf": `
variable "port" { type = number }
variable "zones" { default = [] }
output "key" { value = 2 }`,
		"more.tf.json": `{"variable": {"tags": {"type": "map(string)"}}}`,
		".hidden.tf":   `variable "hidden" {}`,
	})
	testenv.Equal(t, "variables", declaredTypes(d), map[string]string{"services": "any", "port": "number", "zones": "list(string)", "odd": "any", "tags": "map(string)"})
	testenv.Equal(t, "outputs, and whether they are sensitive", d.Declared().Outputs, map[string]bool{"vip": false, "key": true})
	testenv.Equal(t, "complete", d.Declared().Complete, true)
}

func TestAModuleThatCannotBeReadIsNotTakenForEmpty(t *testing.T) {
	testenv.Equal(t, "complete, before its download", newDir(t, "web").Declared().Complete, false)
	testenv.Equal(t, "complete, with a broken file", withModule(t, map[string]string{"broken.tf": "[[["}).Declared().Complete, false)
}

func TestEachEngineReadsItsOwnFiles(t *testing.T) {
	d := withModule(t, map[string]string{"main.tofu": `variable "only_tofu" {}`})
	testenv.Equal(t, "Terraform's variables", declaredTypes(d), map[string]string{"services": "any"})
	d.engine = binary("OpenTofu", "1.8.0")
	testenv.Equal(t, "OpenTofu's", declaredTypes(d), map[string]string{"only_tofu": "any"})
}

func TestWhichVariablesAreSensitive(t *testing.T) {
	variables := map[string]string{"plain": "1", "password": "2", "token": "3", "unknown": "4"}
	d := withModule(t, map[string]string{
		"variables.tf":   "variable \"plain\" { sensitive = false }\nvariable \"password\" { sensitive = true }",
		"variables.tofu": `variable "token" { ephemeral = true }`,
	})
	d.task.Variables = variables
	testenv.Equal(t, "sensitive", d.Sensitive().Variables, map[string]string{"password": "2", "token": "3"})
	testenv.Equal(t, "undeclared", d.Undeclared(), []string{"unknown"})

	d = newDir(t, "web")
	d.task.Variables = variables
	testenv.Equal(t, "undeclared, before the download", d.Undeclared(), []string{"password", "plain", "token", "unknown"})
}

func TestProvisionersForCreationAreFoundInEveryModule(t *testing.T) {
	d := newDir(t, "web")
	write(t, d.Path(modulesDir), map[string]string{
		"web/resources.tf": `
resource "a" "plain" {}
resource "a" "on_destroy" {
  provisioner "local-exec" { when = destroy }
}`,
		"web.inner/resources.tf": `
resource "a" "on_create" {
  provisioner "local-exec" {}
}`,
	})
	download(t, d, tfmodule.Installed{Key: "web"}, tfmodule.Installed{Key: "web.inner"})
	testenv.Equal(t, "provisioned", d.Provisioned(), map[string]bool{"a.on_create": true})
}
