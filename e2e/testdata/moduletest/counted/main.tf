variable "services" {
  type = map(object({ name = string, address = string, port = number }))
}

locals {
  instances = values(var.services)
  names     = distinct(local.instances[*].name)
}

resource "local_file" "member" {
  count    = length(local.instances) # want: fault replaces_others
  filename = "member-${count.index}"
  content  = "${local.instances[count.index].address}:${local.instances[count.index].port}"
}

resource "terraform_data" "pool" {
  count = length(local.names)                                                       # want: fault replaces_others
  input = [for s in var.services : s.address if s.name == local.names[count.index]] # want: note cost
}

resource "local_file" "peers" { # want: note cost
  for_each = var.services
  filename = each.key
  content  = join("\n", local.instances[*].address) # want: fault replaces_others
}

resource "terraform_data" "share" {
  for_each = var.services
  input    = { member = each.key, weight = 100 / length(var.services) }
}

resource "local_file" "unless_empty" {
  count    = length(var.services) > 0 ? 1 : 0
  filename = "all"
  content  = join("\n", [for s in var.services : "${s.address}:${s.port}"])
}
