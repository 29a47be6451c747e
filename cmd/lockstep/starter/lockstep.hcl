# Try it from this folder:
#
#   lockstep doctor -config-file lockstep.hcl
#   lockstep start  -config-file lockstep.hcl -inspect
#   lockstep start  -config-file lockstep.hcl
#
# Consul is looked for at CONSUL_HTTP_ADDR, or else at localhost:8500.

task {
  name        = "example"
  description = "Records each healthy instance in Terraform's state"
  module      = "./module"

  condition "services" {
    names = ["consul", "web"]
  }

  # Hold a plan that would remove more than this, until a person approves it.
  guard {
    max_destroy = 10
  }
}
