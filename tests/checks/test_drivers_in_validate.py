"""Findings on driver configs, `${…}`, ports and files, as `validate` gives them: each at the line of its mistake."""

import json

import pytest

from tests.helpers.jobspecs import jobspec

HCL = """\
job "web" {
  group "g" {
    network {
      port "http" {}
    }
    service {
      provider = "nomad"
      port     = "http"
      tags = [
        "plain",
        "port=${NOMAD_PORT_tag}",
      ]
      check {
        type     = "tcp"
        interval = "5s"
        timeout  = "1s"
        port     = "health"
      }
    }
    task "app" {
      driver = "docker"
      config {
        image    = "app:1"
        shm_size = "64m"
        ports = [
          "http",
          "htp",
        ]
        args = [
          "${NOMAD_PORT_http}",
          "${NOMAD_PORT_arg}",
          "echo $${A:-b}",
        ]
        mount {
          target   = "/a"
          readonly = true
        }
        mount {
          target    = "/b"
          read_only = true
        }
      }
      env {
        FIRST = "1"
        PORT  = "${NOMAD_PORT_env}"
      }
      template {
        destination = "local/a"
        data        = <<-EOT
          good = {{ env "NOMAD_PORT_http" }}
          bad = {{ env "NOMAD_PORT_template" }}
        EOT
      }
      template {
        destination = "local/b"
        source      = "conf/b.tpl"
      }
    }
    task "script" {
      driver = "exec"
      config {
        args    = []
        command = "local/run.sh"
      }
    }
  }
}
"""
TEMPLATE = 'good = {{ env "NOMAD_PORT_http" }}\nbad = {{ env "NOMAD_PORT_template" }}\n'
CHECK = {"type": "tcp", "interval": "5s", "timeout": "1s", "port": "health"}
TAGS = ["plain", "port=${NOMAD_PORT_tag}"]
ENV = {"FIRST": "1", "PORT": "${NOMAD_PORT_env}"}
CONFIG = {
    "image": "app:1",
    "shm_size": "64m",
    "ports": ["http", "htp"],
    "args": ["${NOMAD_PORT_http}", "${NOMAD_PORT_arg}", "echo ${A:-b}"],
    "mount": [{"target": "/a", "readonly": True}, {"target": "/b", "read_only": True}],
}
SCRIPT = {"args": [], "command": "local/run.sh"}
# What each finding quotes, which is also on the line of its mistake.
EXPECTED = {
    "NOMAD_PORT_tag": "interpolation",
    "health": "unknown-port",
    "shm_size": "driver-config",
    "htp": "unknown-port",
    "NOMAD_PORT_arg": "interpolation",
    "${A:-b}": "interpolation",
    "read_only": "driver-config",
    "NOMAD_PORT_env": "interpolation",
    "NOMAD_PORT_template": "interpolation",
    "conf/b.tpl": "missing-task-file",
    "local/run.sh": "missing-task-file",
}


def in_hcl_json():
    templates = [{"destination": "local/a", "data": TEMPLATE}, {"destination": "local/b", "source": "conf/b.tpl"}]
    group = {
        "network": {"port": {"http": {}}},
        "service": {"provider": "nomad", "port": "http", "tags": TAGS, "check": CHECK},
        "task": {
            "app": {"driver": "docker", "config": CONFIG, "env": ENV, "template": templates},
            "script": {"driver": "exec", "config": SCRIPT},
        },
    }
    return json.dumps({"job": {"web": {"group": {"g": group}}}}, indent=2).replace("${", "$${")


def in_api_json():
    check = {"Type": "tcp", "Interval": 5 * 10**9, "Timeout": 10**9, "PortLabel": "health"}
    templates = [{"DestPath": "local/a", "EmbeddedTmpl": TEMPLATE}, {"DestPath": "local/b", "SourcePath": "conf/b.tpl"}]
    group = {
        "Name": "g",
        "Networks": [{"DynamicPorts": [{"Label": "http"}]}],
        "Services": [{"Provider": "nomad", "PortLabel": "http", "Tags": TAGS, "Checks": [check]}],
        "Tasks": [
            {"Name": "app", "Driver": "docker", "Config": CONFIG, "Env": ENV, "Templates": templates},
            {"Name": "script", "Driver": "exec", "Config": SCRIPT},
        ],
    }
    return json.dumps({"Job": {"ID": "web", "TaskGroups": [group]}}, indent=2)


@pytest.mark.parametrize(
    ("name", "source"),
    [("web.nomad", HCL), ("web.nomad.json", in_hcl_json()), ("web.nomad.json", in_api_json())],
    ids=["HCL", "HCL's JSON", "the API's JSON"],
)
def test_each_kind_is_at_its_line(repo, name, source):
    repo.commit({name: source})
    found = repo.ask("validate", code=2).json["problems"]
    places = {each["message"].split("`")[-2 if "no setting" in each["message"] else 1]: each for each in found}
    lines = source.splitlines()
    assert {word: (each["code"], each["path"], lines[each["line"] - 1]) for word, each in places.items()} == {
        word: (code, name, next(line for line in lines if word in line)) for word, code in EXPECTED.items()
    }


def test_the_hints_escapes_give_a_sound_job(repo):
    repo.commit({"web.nomad": jobspec("web", script="echo $$${A:-b} $$${count} $count %%%{http_code}")})
    assert repo.ask("validate").codes == []


def test_a_finding_can_be_ignored(repo):
    config = 'project = "a/b"\n[defaults]\nignore = ["interpolation"]\n'
    repo.commit({"web.nomad": jobspec("web", script="echo $${A:-b}"), "nomad-ci.toml": config})
    assert repo.ask("validate").codes == []


def test_no_secret_is_quoted(repo):
    source = """
    variable "db_password" {}
    job "web" {
      group "g" {
        task "t" {
          driver = "docker"
          config {
            image    = "app:1"
            command  = "/local/${var.db_password}"
            ports    = [var.db_password]
            init     = var.db_password
            shm_size = "hunter2one"
            args = [
              "--password", "Zq8$${hunter2two}",
              "--token=Zq8$${hunter2three:x}",
              "postgres://me:Zq8$${hunter2four!}x@db/app",
              "${var.db_password}",
            ]
            auth {
              password = "Zq8%%{hunter2five"
            }
            labels {
              api_secret = "Zq8$${hunter2six}k3"
            }
          }
          env {
            DB_PASSWORD = "Zq8$${NOMAD_hunter2seven}k3"
          }
        }
      }
    }
    """
    repo.commit({"web.nomad": source})
    env = {"NOMAD_VAR_db_password": "hunter2${eight"}
    run = repo.ask("validate", code=2, env=env)
    assert len(run.codes) == 7
    for shown in (run, repo.run("validate", code=2, env=env)):
        assert "hunter2" not in shown.out + shown.err
