variable "services" {
  type = any
}

variable "consul_kv" {
  type = map(string)
}

variable "catalog_services" {
  type = map(list(string))
}

variable "intentions" {
  type = any
}

resource "terraform_data" "key" {
  for_each = var.consul_kv
  input    = each.value
}

resource "terraform_data" "first" {
  input = keys(var.catalog_services)[0] # want: fault cannot_plan
}

resource "terraform_data" "rule" {
  count = length(var.intentions) # want: fault replaces_others
  input = { from = values(var.intentions)[count.index].source_name, to = values(var.intentions)[count.index].destination_name }
}
