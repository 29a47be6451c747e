package tfmodule

import (
	"testing"

	"github.com/hashicorp/hcl/v2"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestAnArgumentIsTracedToWhatCanMakeItSensitive(t *testing.T) {
	tree := Tree{Modules: map[string]Module{}}
	for key, file := range map[string][2]string{
		"": {"main.tf", `
variable "token" { sensitive = true }
locals { keys = { a = sensitive("k") } }
module "inner" { given = var.token }
resource "random_password" "p" {}
resource "t" "n" {
  for_each = local.keys
  name     = each.key
  key      = upper(each.value)
  plain    = nonsensitive(var.services)
  encoded  = base64encode(random_password.p[each.key].result)
  output   = module.inner.secret
  dynamic "user" {
    content { token = var.token }
  }
}`},
		"inner": {"main.tf.json", `{
  "resource": {"t": {"n": {"name": "n", "passed": "${var.given}", "own": ["x${sensitive(1)}"]}}},
  "output": {"secret": {"value": "s", "sensitive": true}}
}`},
	} {
		body, err := Parse(file[0], []byte(file[1]))
		testenv.Must(t, err)
		tree.Modules[key] = Module{files: []hcl.Body{body}}
	}
	marked := Origin{Marked: true}
	testenv.Equal(t, "origins", tree.Origins(), map[string]map[string]Origin{
		"t.n": {
			"for_each": marked, "key": marked, "output": marked, "user": marked,
			"encoded": {Blocks: []string{"random_password.p"}, Attributes: []string{"p", "result"}},
		},
		"module.inner.t.n": {"passed": marked, "own": marked},
	})
}
