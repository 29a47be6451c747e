variable "services" {
  type = map(object({ name = string, address = string }))
}

resource "dns_a_record_set" "service" {
  for_each = { for s in var.services : s.name => s.address... }

  zone      = "example.test."
  name      = each.key
  addresses = each.value
  ttl       = 5
}
