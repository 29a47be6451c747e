variable "folder" {
  type = string
}

variable "members" {
  type = list(string)
}

resource "terraform_data" "commit" {
  input            = { folder = var.folder, text = file("${path.module}/../banner.txt") }
  triggers_replace = timestamp() # want: note second_run

  provisioner "local-exec" { # want: not_judged coverage
    command = "touch ${var.folder}/created"
  }

  provisioner "local-exec" { command = "touch ${var.folder}/on-one-line" }

  provisioner "local-exec" {
    when    = destroy
    command = "touch ${self.input.folder}/destroyed"
  }
}

module "json" {
  source = "../json"
  folder = var.folder
}
