job "rich" {
  meta {
    team  = "platform"
    empty = ""
  }
  constraint {
    attribute = "${attr.kernel.name}"
    operator  = "!="
    value     = "plan9"
  }
  affinity {
    attribute = "${node.datacenter}"
    value     = "dc1"
    weight    = 10
  }
  spread {
    attribute = "${node.datacenter}"
    target "dc1" {
      percent = 100
    }
  }
  update {
    health_check     = "task_states"
    min_healthy_time = "100ms"
  }

  group "web" {
    scaling {
      min = 1
      max = 3
      policy {
        cooldown = "1m"
      }
    }
    ephemeral_disk {
      size   = 150
      sticky = true
    }
    network {
      port "http" {}
      port "admin" {}
    }
    service {
      name     = "rich"
      provider = "nomad"
      port     = "http"
      tags     = ["a", "é"]
      check {
        type     = "tcp"
        interval = "1h"
        timeout  = "1s"
      }
    }
    task "server" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "exec sleep 3600"]
      }
      env {
        MODE = "fast"
      }
      template {
        data        = "one"
        destination = "local/one"
      }
      template {
        data        = "TWO=2"
        destination = "local/two"
        env         = true
      }
      logs {
        max_files     = 2
        max_file_size = 1
      }
      resources {
        cpu    = 20
        memory = 10
      }
    }
  }

  # It has no allocations, so no node needs its port or its volume.
  group "spare" {
    count = 0
    network {
      port "fixed" {
        static = 18080
      }
    }
    volume "data" {
      type      = "host"
      source    = "data"
      read_only = true
    }
    task "keeper" {
      driver = "raw_exec"
      config {
        command = "/bin/true"
      }
      volume_mount {
        volume      = "data"
        destination = "/data"
      }
    }
  }
}
