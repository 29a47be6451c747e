buffer_period {
  min = "500ms"
}

task {
  name        = "web-pool"
  description = "The load balancer's pool of web servers"
  module      = "./module"

  condition "services" {
    names = ["web"]
  }

  instances {
    drain    = "3s"
    on_error = "quarantine"
  }

  # An empty pool serves nobody, so that waits for a person.
  guard {
    min_instances = 1
  }
}
