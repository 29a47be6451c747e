variable "services" {
  type = map(object({ address = string, port = number }))
}

variable "prefix" {
  type = string
}

resource "local_file" "primary" {
  filename = "${var.prefix}/primary"
  content  = values(var.services)[0].address # want: fault cannot_plan
}

resource "local_file" "host" {
  for_each = var.services
  filename = "${var.prefix}/${each.key}"
  content  = split(".", each.value.address)[3] # want: fault cannot_plan
}
