variable "services" {
  type = map(object({ id = string, address = string, port = number }))
}

locals {
  pool = join("", [for s in var.services : "server ${s.id} ${s.address}:${s.port}\n"])
}

# This stands in for a load balancer's provider, so that the demo needs no download.
resource "terraform_data" "pool" {
  triggers_replace = local.pool

  provisioner "local-exec" {
    command     = "printf %s \"$POOL\" > pool.new && mv pool.new pool.cfg"
    environment = { POOL = local.pool }
  }
}
