variable "services" {
  type = any
}

variable "intentions" {
  type = map(object({ source_name = string, destination_name = string, action = string, precedence = number }))
}

variable "dependencies" {
  type = any
}

locals {
  # The firewall's name for each service that has a group, and for Consul's "*".
  groups = merge({ for name in keys(var.dependencies["address-groups"].groups) : name => name }, { "*" = "any" })
}

# Put your firewall's resource here, such as panos_security_rule_group.
resource "terraform_data" "rule" {
  for_each = {
    for key, i in var.intentions : key => i
    if contains(keys(local.groups), i.source_name) && contains(keys(local.groups), i.destination_name)
  }

  input = {
    from     = local.groups[each.value.source_name]
    to       = local.groups[each.value.destination_name]
    action   = each.value.action == "deny" ? "drop" : "accept" # "l7" is for the mesh to judge
    priority = each.value.precedence
  }
}

output "rules" {
  value = sort([for rule in terraform_data.rule : "${rule.input.action} ${rule.input.from} to ${rule.input.to}"])
}
