variable "services" {
  type = map(object({ address = string, port = number }))

  # Whoever registers a service chooses its address, and this goes into the firewall's rules.
  validation {
    condition     = alltrue([for s in var.services : can(cidrhost("${s.address}/32", 0))])
    error_message = "An instance's address must be an IP address."
  }
}

variable "rules_file" {
  type = string
}

resource "local_file" "rules" {
  filename        = var.rules_file
  file_permission = "0644"
  content = join("", concat(
    ["flush chain inet filter to_web\n"],
    [
      for s in var.services :
      "add rule inet filter to_web ${can(regex(":", s.address)) ? "ip6" : "ip"} daddr ${s.address} tcp dport ${s.port} accept\n"
    ],
  ))
}
