# A deploy with canaries that loses no request, however long the load balancer takes.
# Start ../haproxy, put `web`, `until-gone` and `lockstep` on the PATH of Nomad's clients, and then:
#
#   nomad job run -var version=v1 web.nomad.hcl
#   nomad job run -var version=v2 web.nomad.hcl
#
# The clients need `max_kill_timeout = "11m"`. By default they cut kill_timeout to 30 s, and don't say so.

variable "version" {
  type = string
}

variable "lockstep_host" {
  default = "127.0.0.1"
}

variable "lockstep_port" {
  default = "8558"
}

job "web" {
  group "web" {
    count = 2

    # The canaries are promoted once all their checks pass, and the gate is one of those.
    update {
      canary            = 2
      auto_promote      = true
      min_healthy_time  = "2s"
      healthy_deadline  = "10m"
      progress_deadline = "15m"
    }

    network {
      port "http" {}
    }

    service {
      name = "web"
      port = "http"

      check {
        type     = "http"
        path     = "/"
        interval = "1s"
        timeout  = "10s"
      }
    }

    # The gate must be the check of a second service. A task takes only passing
    # instances, so as a check of "web" it would wait for itself.
    service {
      name    = "web-gate"
      address = var.lockstep_host
      port    = var.lockstep_port

      check {
        type     = "http"
        path     = "/v1/gate/live?instance=${NOMAD_ADDR_http}"
        interval = "1s"
        timeout  = "10s"
      }
    }

    task "web" {
      driver = "raw_exec"

      # Nomad deregisters the services, and then signals the task. A shutdown_delay between
      # the two would be a guess, so until-gone takes the signal, and asks Lockstep.
      config {
        command = "until-gone"
        args    = ["${NOMAD_ADDR_http}", "web", "-listen", "${NOMAD_ADDR_http}", "-version", var.version]
      }
      kill_timeout = "11m"

      env {
        CTS_ADDRESS = "http://${var.lockstep_host}:${var.lockstep_port}"
      }

      resources {
        cpu    = 50
        memory = 64
      }
    }
  }
}
