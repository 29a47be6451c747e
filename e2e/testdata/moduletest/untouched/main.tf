terraform {
  required_providers {
    device = { source = "lockstep.test/test/device", configuration_aliases = [device.left, device.right] }
  }
}

variable "services" {
  type = map(object({ address = string, port = number }))
}

variable "url" {
  type = string
}

variable "folder" {
  type = string
}

provider "device" {
  url = var.url
}

data "terraform_remote_state" "network" {
  backend = "http"
  config  = { address = var.url }
}

resource "device_object" "own" {
  for_each = var.services
  name     = each.key
  value    = "${data.terraform_remote_state.network.outputs.zone} ${each.value.address}"
}

resource "device_rule" "left" {
  provider    = device.left
  for_each    = device_object.own
  name        = each.key
  value       = each.value.id
  password_wo = "hunter2"
}

resource "device_object" "right" {
  provider = device.right
  for_each = var.services
  name     = each.value.address # want: fault one_object
  value    = each.value.port
}

module "child" {
  source  = "./child"
  folder  = var.folder
  members = keys(var.services)
}
