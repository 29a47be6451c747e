variable "services" {
  type = any
}

variable "prefix" {
  type = string
}

resource "terraform_data" "member" {
  for_each = { for s in var.services : "${var.prefix}-${s.name}" => s.address } # want: fault keys_collide
  input    = each.value
}

# want anywhere: not_judged coverage
