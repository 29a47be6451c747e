# Lockstep fills this in with the healthy instances. Declare only the
# attributes that the module uses.
variable "services" {
  type = map(object({
    name    = string
    address = string
    port    = number
  }))
}

# Put a real resource here: a pool member, an address object, a DNS record.
# terraform_data needs no provider, and Terraform 1.4 or OpenTofu.
resource "terraform_data" "instance" {
  for_each = var.services
  input    = "${each.value.name} at ${each.value.address}:${each.value.port}"
}
