variable "services" {
  type = map(object({ address = string, port = number }))
}

variable "upstream_file" {
  type = string
}

locals {
  # Whoever registers a service chooses its address, so only what looks like
  # one gets into nginx's configuration.
  servers = join("", [
    for s in var.services : "server ${s.address}:${s.port};\n"
    if can(regex("^[A-Za-z0-9.-]+$", s.address))
  ])
}

# With the hashicorp/local provider, a local_file would do, and would notice drift.
resource "terraform_data" "upstream" {
  triggers_replace = [local.servers, var.upstream_file]

  provisioner "local-exec" {
    command     = "printf %s \"$SERVERS\" > \"$FILE.new\" && mv \"$FILE.new\" \"$FILE\""
    environment = { SERVERS = local.servers, FILE = var.upstream_file }
  }
}
