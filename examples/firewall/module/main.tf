# Every module is given this, if only an empty one.
variable "services" {
  type = any
}

variable "catalog_services" {
  type = map(list(string))
}

variable "consul_kv" {
  type = map(string)
}

# Put your firewall's resource here, such as panos_address_group.
resource "terraform_data" "address_group" {
  for_each = var.catalog_services

  input = {
    name     = each.key
    tags     = each.value
    networks = sort(jsondecode(lookup(var.consul_kv, "firewall/groups/${each.key}", "[]")))
  }
}

output "groups" {
  value = { for name, group in terraform_data.address_group : name => group.input.networks }
}
