# Gives each service whose name starts with "app-" an address group. The key
# firewall/groups/SERVICE lists the networks that may reach it:
#
#   consul kv put firewall/groups/app-billing '["10.1.0.0/16"]'

task {
  name   = "address-groups"
  module = "./module"

  condition "catalog-services" {
    regexp = "^app-"
  }

  # An input never triggers a run. After changing a key, use `lockstep task run`.
  module_input "consul-kv" {
    path    = "firewall/groups/"
    recurse = true
  }

  guard {
    max_destroy = 2
  }

  drift {
    interval = "10m"
  }
}

# Each intention between two of those services becomes a rule between their groups:
#
#   consul intention create app-shop app-billing

task {
  name       = "rules"
  module     = "./rules"
  depends_on = ["address-groups"]

  condition "intentions" {
    destination_regexp = "^app-"
  }
}
