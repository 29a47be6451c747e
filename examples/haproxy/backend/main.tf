variable "services" {
  type = map(object({ address = string, port = number, status = string, meta = map(string) }))

  # Whoever registers a service chooses its address, and this goes into HAProxy's configuration.
  validation {
    condition     = alltrue([for s in var.services : can(regex("^[0-9.]+$", s.address))])
    error_message = "An instance's address must be an IPv4 address."
  }
}

variable "backend_file" {
  type = string
}

locals {
  servers = [
    for s in var.services : format(
      "  server %s:%d %[1]s:%[2]d weight %d\n",
      s.address, s.port, s.status == "draining" ? 0 : tonumber(lookup(s.meta, "weight", "100")),
    )
  ]
}

resource "local_file" "backend" {
  filename        = var.backend_file
  file_permission = "0644"
  content         = "backend web\n${join("", local.servers)}"
}
