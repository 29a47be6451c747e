# Keeps an HAProxy backend in step with "web" through a rolling deploy, behind a firewall.
# From this folder:
#
#   haproxy -W -S unix@master.sock -f haproxy.cfg -f backend.cfg &
#   lockstep start -config-file lockstep.hcl

buffer_period {
  min = "500ms"
}

task {
  name   = "firewall"
  module = "./firewall"

  # Terraform and after_apply run in the task's folder, sync-tasks/firewall.
  variables = {
    rules_file = "../../rules.nft"
  }

  condition "services" {
    names = ["web"]
  }

  instances {
    stable_for = "3s"
    on_error   = "quarantine"
  }

  # To load the rules, as root: after_apply { command = ["nft", "-f", "../../rules.nft"] }
}

task {
  name   = "haproxy"
  module = "./backend"

  # An instance's rule comes before its first request, and goes after its last.
  depends_on = ["firewall"]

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
    command = ["./reload"] # found from where Lockstep starts; it needs socat
  }
}
