variable "services" { # want: not_judged coverage
  type = map(object({ address = string, tags = list(string) }))
}

resource "terraform_data" "member" {
  for_each = { for key, s in var.services : key => s if contains(s.tags, "lb") }
  input    = each.value.address
}
