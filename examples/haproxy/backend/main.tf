variable "services" {
  type = map(object({ address = string, port = number, status = string, meta = map(string) }))

  # Whoever registers a service chooses its address, and this goes into HAProxy's configuration.
  validation {
    condition     = alltrue([for s in var.services : can(cidrhost("${s.address}/32", 0))])
    error_message = "An instance's address must be an IP address."
  }
}

variable "backend_file" {
  type = string
}

locals {
  # Keyed so that two instances at one endpoint fail here, and not in HAProxy.
  weights = {
    for s in var.services : "${s.address}:${s.port}" => s.status == "draining" ? 0 : tonumber(lookup(s.meta, "weight", "100"))
  }
  servers = [for endpoint, weight in local.weights : "  server ${endpoint} ${endpoint} weight ${weight}\n"]
}

resource "local_file" "backend" {
  filename        = var.backend_file
  file_permission = "0644"
  content         = "backend web\n${join("", local.servers)}"
}
