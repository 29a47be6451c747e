variable "services" {
  type = map(object({ id = string, address = string, port = number, status = string, meta = map(string) }))
}

locals {
  weights = { for key, s in var.services : key => s.status == "draining" ? 0 : tonumber(lookup(s.meta, "weight", "100")) }
  pool    = join("", [for key, s in var.services : "server ${s.id} ${s.address}:${s.port} weight ${local.weights[key]}\n"])
}

# This stands in for a load balancer's provider, so that the demo needs no download.
resource "terraform_data" "pool" {
  triggers_replace = local.pool

  provisioner "local-exec" {
    command     = "printf %s \"$POOL\" > pool.new && mv pool.new pool.cfg"
    environment = { POOL = local.pool }
  }
}
