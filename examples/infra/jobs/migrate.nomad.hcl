job "migrate" {
  type = "batch"

  group "migrate" {
    task "migrate" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "echo migrated"]
      }

      resources {
        memory = 32
      }
    }
  }
}
