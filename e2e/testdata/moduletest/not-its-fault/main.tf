variable "services" {
  type = map(object({ name = string, address = string }))
}

variable "consul_kv" {
  type = map(string)
}

variable "zones" {
  default = { shop = "dmz" }
}

variable "device" {
  type = string
}

data "local_file" "settings" {
  filename = "/nowhere/settings.json"
}

locals {
  zones    = [for s in var.services : var.zones[s.name]]         # want: not_judged cannot_plan
  settings = jsondecode(data.local_file.settings.content)        # want: not_judged cannot_plan
  vsys     = split("/", var.device)[1]                           # want: not_judged cannot_plan
  networks = [for text in var.consul_kv : jsondecode(text).cidr] # want: not_judged cannot_plan
}

# want anywhere: not_judged coverage
