# Keeps an nginx upstream in step with the healthy instances of "web".
# From this folder:
#
#   nginx -p "$PWD" -e stderr -c nginx.conf &
#   lockstep start -config-file lockstep.hcl

task {
  name   = "nginx"
  module = "./module"

  # Terraform and after_apply run in the task's folder, sync-tasks/nginx.
  variables = {
    upstream_file = "../../upstream.conf"
  }

  condition "services" {
    names = ["web"]
  }

  buffer_period {
    min = "1s"
  }

  # nginx refuses an upstream with no server.
  guard {
    min_instances = 1
  }

  # A reload that fails is retried, with no new apply.
  after_apply {
    command = ["nginx", "-p", "../..", "-e", "stderr", "-c", "nginx.conf", "-s", "reload"]
  }
}
