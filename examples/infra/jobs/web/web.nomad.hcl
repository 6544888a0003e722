variable "image_tag" {
  default = "1.4.2"
}

job "web" {
  group "web" {
    count = 2

    update {
      canary           = 1
      auto_promote     = true
      auto_revert      = true
      health_check     = "task_states"
      min_healthy_time = "1s"
    }

    task "server" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "cat local/service-config.yml && exec sleep 86400"]
      }

      env {
        IMAGE_TAG = var.image_tag # in a container's job, this would be part of `image`
      }

      template {
        data        = file("./service-config.yml")
        destination = "local/service-config.yml"
      }

      resources {
        memory = 32
      }
    }
  }
}
