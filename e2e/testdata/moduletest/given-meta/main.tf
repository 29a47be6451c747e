variable "services" {
  type = map(object({ id = string, address = string, tags = list(string), meta = map(string) }))
}

variable "tag" {
  type = string
}

locals {
  chosen = [for s in var.services : s if contains(s.tags, var.tag)]
}

resource "terraform_data" "member" {
  count = length(local.chosen)                                                                                  # want: fault replaces_others
  input = [local.chosen[count.index].meta.vip, local.chosen[count.index].id, local.chosen[count.index].address] # want: note cannot_plan
}
