variable "services" {
  type = map(object({ address = string, port = number }))
}

resource "terraform_data" "member" {
  for_each = { for s in var.services : s.address => s... } # want: fault one_object
  input    = "${each.key}:${each.value[0].port}"
}
