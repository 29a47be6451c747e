# Keeps the name web.example.test at the addresses of the service "web".
# docs/walkthrough.md goes through it.

buffer_period {
  min = "1s"
}

terraform_provider "dns" {
  update {
    server = "127.0.0.1"
    port   = 5300
  }
}

task {
  name      = "dns"
  module    = "./records"
  providers = ["dns"]

  condition "services" {
    names = ["web"]
  }

  guard {
    min_instances = 1
  }
}
