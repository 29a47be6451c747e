package e2e

import "fmt"

// keyedModule puts into its state a variable that only the module calls sensitive.
const keyedModule = `
variable "services" { type = any }
variable "psk" { sensitive = true }
resource "terraform_data" "echo" {
  input = jsonencode({ extra = var.psk })
}
`

// keyedRequest is a task of keyedModule. Each of its secrets starts with "hush".
func keyedRequest(name string) string {
	return fmt.Sprintf(`{"task": {"name": %q, "module": "./keyed", "condition": {"services": {"names": ["web"]}},
		"variables": {"psk": "hush-variable"}, "after_apply": {"command": ["true", "hush-argument"]}}}`, name)
}
