variable "services" {
  type = map(object({ id = string, address = string, port = number }))
}

resource "local_file" "by_id" {
  for_each = { for s in var.services : s.id => s } # want: fault keys_collide
  filename = "id/${each.key}"
  content  = each.value.address
}

resource "local_file" "by_address" {
  for_each = var.services
  filename = "host/${replace(each.value.address, ".", "-")}" # want: fault one_object
  content  = each.value.port
}
