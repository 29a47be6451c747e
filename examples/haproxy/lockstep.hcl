# Keeps an HAProxy backend in step with "web" through a rolling deploy.
# From this folder:
#
#   haproxy -W -p haproxy.pid -f haproxy.cfg -f backend.cfg &
#   lockstep start -config-file lockstep.hcl

buffer_period {
  min = "500ms"
}

task {
  name   = "haproxy"
  module = "./backend"

  # Terraform and after_apply run in the task's folder, sync-tasks/haproxy.
  variables = {
    backend_file = "../../backend.cfg"
  }

  condition "services" {
    names = ["web"]
  }

  instances {
    stable_for = "3s"         # an instance that flaps never gets traffic
    drain      = "5s"         # one that leaves gets no new requests, and finishes the others
    on_error   = "quarantine" # one with a bad weight does not stop the rest
  }

  guard {
    min_instances = 1
  }

  after_apply {
    command = ["sh", "-c", "kill -USR2 $(cat ../../haproxy.pid)"]
  }
}
