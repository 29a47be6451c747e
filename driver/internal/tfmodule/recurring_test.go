package tfmodule

import (
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestWhatGoesByTheClockRecurs(t *testing.T) {
	var module Module
	for name, text := range map[string]string{
		"main.tf": `
locals { now = formatdate("ss", timestamp()) }
resource "null_resource" "commit" { triggers = { at = local.now } }
resource "terraform_data" "undo" {
  triggers_replace = null_resource.commit.id
  provisioner "local-exec" { when = destroy }
}
resource "terraform_data" "steady" { triggers_replace = "timestamp()" }
resource "fw_pool" "stamped" { note = local.now }
resource "fw_host" "member" { pool = fw_pool.stamped.id }`,
		"more.tf.json": `{"resource": {"terraform_data": {"json": {"input": "${uuid()}"}}}}`,
	} {
		body, err := Parse(name, []byte(text))
		testenv.Must(t, err)
		module.files = append(module.files, body)
	}
	testenv.Equal(t, "recurring", Tree{Modules: map[string]Module{"": module}}.Recurring(), map[string]Recurring{
		"null_resource.commit": {BuiltIn: true}, "terraform_data.json": {BuiltIn: true},
		"terraform_data.undo": {BuiltIn: true, ProvisionsOnDestroy: true}, "fw_pool.stamped": {},
	})
}
