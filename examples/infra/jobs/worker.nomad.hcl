job "worker" {
  group "worker" {
    update {
      health_check     = "task_states"
      min_healthy_time = "1s"
    }

    task "worker" {
      driver = "raw_exec"

      config {
        command = "/bin/sleep"
        args    = ["86400"]
      }

      resources {
        memory = 32
      }
    }
  }
}
