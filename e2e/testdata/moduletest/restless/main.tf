variable "services" {
  type = map(object({ address = string, port = number }))
}

resource "local_file" "blob" {
  filename = "${path.module}/pool.conf"
  content  = templatefile("${path.module}/pool.tftpl", { services = var.services, at = timestamp() }) # want: fault second_run
}

resource "terraform_data" "commit" {
  triggers_replace = timestamp() # want: note second_run

  provisioner "local-exec" { # want: not_judged coverage
    command = "touch ${abspath(path.module)}/committed"
  }
}
