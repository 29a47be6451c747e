variable "services" {
  type = map(object({ address = string, port = number, tags = list(string), meta = map(string) }))
}

resource "terraform_data" "member" {
  for_each = var.services
  input    = "${each.value.meta["vip"]} to ${each.value.address}:${each.value.port}" # want: fault cannot_plan
}

# want anywhere: not_judged coverage
