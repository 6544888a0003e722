"""A job that Terraform deployed from a template moves over without a restart, and is then changed."""

from support.agent import eventually, free_ports

TEMPLATE = "infra/modules/kafka/kafka.nomad.tftpl"
TAGS = "infra/modules/kafka/tags.txt"
KILLING = '      kill_signal  = "SIGTERM"\n      kill_timeout = "20s"\n'
HEAD = """job "kafka" {
  meta {
    cluster = "${cluster}"
  }
  update {
    health_check      = "task_states"
    min_healthy_time  = "100ms"
    healthy_deadline  = "24h"
    progress_deadline = "25h"
  }
"""
BROKER = (
    """  group "broker-${number}" {
    network {
      port "kafka" {
        static = ${port}
      }
    }
    service {
      provider = "nomad"
      name     = "kafka"
      port     = "kafka"
      tags     = ["${tag}"]
    }
    task "format" {
      driver = "raw_exec"
      lifecycle {
        hook = "prestart"
      }
      config {
        command = "/bin/true"
      }
      resources {
        memory = 10
      }
    }
    task "broker" {
      driver       = "raw_exec"
"""
    + KILLING
    + """      config {
        command = "/bin/sleep"
        args    = ["3600"]
      }
      env {
        RACK = "$${meta.x}"
      }
      resources {
        memory = 10
      }
    }
  }
"""
)
MODULE = """
variable "cluster" { default = "events" }
variable "ports" { type = list(number) }

resource "nomad_job" "kafka" {
  jobspec = templatefile("${path.module}/kafka.nomad.tftpl", {
    cluster = var.cluster
    ports   = var.ports
    tag     = trimspace(file("${path.module}/tags.txt"))
  })
}
"""
ROOT = 'variable "ports" {}\n\nmodule "kafka" {\n  source = "./modules/kafka"\n  ports  = var.ports\n}\n'


def as_terraform_fills_it(ports):
    brokers = (BROKER.replace("${number}", str(at)).replace("${port}", str(port)) for at, port in enumerate(ports))
    text = HEAD.replace("${cluster}", "events") + "".join(brokers) + "}\n"
    return text.replace("${tag}", "blue").replace("$${", "${")


def test_from_terraform_to_a_change_in_place(site):
    ports = free_ports(3)
    site.commit(
        {
            "infra/main.tf": ROOT,
            "infra/terraform.tfvars": f"ports = {ports}\n",
            "infra/modules/kafka/main.tf": MODULE,
            TEMPLATE: HEAD + "%{ for number, port in ports ~}\n" + BROKER + "%{ endfor ~}\n}\n",
            TAGS: "blue\n",
        }
    )
    site.run_by_hand(as_terraform_fills_it(ports))
    site.wait_until_stable("kafka")
    brokers = site.running("kafka")
    assert len(brokers) == 3

    imported = site.ask("init", "--source", "acme/nomad-ci@v1")
    assert imported.codes == []
    assert "terraform -chdir=infra state rm module.kafka.nomad_job.kafka" in imported.out
    assert site.ship() == {"kafka": "adopted"}
    assert (site.versions(), site.running("kafka")) == ({"kafka": 0}, brokers)

    site.replace(TEMPLATE, KILLING, "").commit(lock=True)
    planned = site.plan().jobs["kafka"]
    assert planned["effect"]["kind"] == "in_place"
    changes = [(field["name"], field["old"], field["new"]) for field in planned["fields"]]
    assert changes == [("kill_timeout", "20s", "5s (default)"), ("kill_signal", '"SIGTERM"', '"SIGINT" (default)')] * 3
    assert site.deploy().results == {"kafka": "deployed"}

    site.commit({TAGS: "green\n"}, lock=True)
    planned = site.plan().jobs["kafka"]
    assert (planned["because"], planned["effect"]["kind"]) == ([TAGS], "in_place")
    assert site.deploy().results == {"kafka": "deployed"}
    eventually(lambda: [item["Tags"] for item in site.get("service/kafka")] == [["green"]] * 3, "the new tag")
    assert (site.versions(), site.running("kafka")) == ({"kafka": 2}, brokers)
