job "worker" {
  group "worker" {
    update {
      health_check      = "task_states"
      min_healthy_time  = "1s"
      progress_deadline = "0s" # the first unhealthy allocation fails the rollout
    }

    restart {
      attempts = 0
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
