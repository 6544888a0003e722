"""A repository of jobs shaped like real ones: variables, services, checks, templates, and a heredoc in half of them."""

import json
import random
import re
from pathlib import Path

SHARED = "shared/logging.yml"

_JOB = """variable "image_tag" {{
  type    = string
  default = "1.{number}.0"
}}

job "{name}" {{
  datacenters = ["dc1"]

  group "{name}" {{
    # Nothing runs, so that the agent does not compete with what is being timed.
    count = 0

    network {{
      port "http" {{}}
    }}

    service {{
      name     = "{name}"
      provider = "nomad"
      port     = "http"
      tags     = ["team={team}", "version=${{var.image_tag}}"]

      check {{
        type     = "http"
        path     = "/health"
        interval = "10s"
        timeout  = "2s"
      }}
    }}

    task "server" {{
      driver = "raw_exec"

      config {{
        command = "/usr/bin/{name}"
        args    = ["--config", "local/config.yml", "--port", "${{NOMAD_PORT_http}}"]
      }}

      env {{
{environment}
      }}

      template {{
        data        = file("./config.yml")
        destination = "local/config.yml"
      }}

      template {{
        data        = file("../../../{shared}")
        destination = "local/logging.yml"
      }}
{heredoc}
      resources {{
        cpu    = {cpu}
        memory = 128
      }}
    }}
  }}
}}
"""
_HEREDOC = """
      template {
        destination = "local/upstreams.conf"
        data        = <<-EOT
          {{ range nomadService "service-0" }}
          server {{ .Address }}:{{ .Port }};
          {{ end }}
        EOT
      }
"""
_TABLE = """
[jobs."{folder}/job.nomad.hcl"]
template = "terraform"
var_files = ["{folder}/job.tfvars"]
"""


def folder_of(number: int) -> str:
    return f"jobs/team-{number // 20}/service-{number}"


def _as_template(jobspec: str, name: str, settings: dict[str, str]) -> tuple[str, str]:
    """A template that gives the same job, with a loop and a condition, and the var file that fills it."""
    text = jobspec.replace("${", "$${").replace(f'"{name}"', '"${name}"')
    loop = '%{ for key, value in settings ~}\n        ${key} = "${value}"\n%{ endfor ~}\n'
    text = re.sub(r"(?: +SETTING_.*\n)+", loop, text).replace("count = 0", "count = %{ if is_on }1%{ else }0%{ endif }")
    return text, f'name = "{name}"\nis_on = false\nsettings = {json.dumps(settings)}\n'


def generate(root: Path, jobs: int, *, templated: bool = False) -> None:
    """With `templated`, each job is a Terraform template with a var file and a table in the config."""
    chance = random.Random(jobs)
    (root / "shared").mkdir(parents=True)
    (root / SHARED).write_text("level: info\nformat: json\n")
    (root / "README.md").write_text("# Jobs\n")
    config = [f'project = "bench/{jobs}"\n']
    for number in range(jobs):
        folder, name = root / folder_of(number), f"service-{number}"
        folder.mkdir(parents=True)
        settings = {f"SETTING_{at}": f"{chance.getrandbits(48):x}" for at in range(chance.randint(2, 10))}
        environment = "\n".join(f'        {key} = "{value}"' for key, value in settings.items())
        values = {
            "heredoc": _HEREDOC * (number % 2),
            "cpu": chance.randint(50, 500),
            "team": number // 20,
            "shared": SHARED,
        }
        text = _JOB.format(name=name, number=number, environment=environment, **values)
        if templated:
            text, variables = _as_template(text, name, settings)
            (folder / "job.tfvars").write_text(variables)
            config.append(_TABLE.format(folder=folder_of(number)))
        (folder / "job.nomad.hcl").write_text(text)
        (folder / "config.yml").write_text(
            "".join(f"key_{at}: {chance.getrandbits(64):x}\n" for at in range(chance.randint(10, 60)))
        )
    (root / "nomad-ci.toml").write_text("".join(config))


def large_file(lines: int, spacing: int) -> tuple[str, str]:
    """A config in which half of the lines repeat, before and after one line in `spacing` is changed, added or cut."""
    chance = random.Random(lines)
    old, new = [], []
    for number in range(lines):
        line = f"    timeout_seconds: {chance.choice([5, 10, 30])}\n"
        if number % 2 == 0:
            line = f"  - upstream_{number}: http://service-{chance.getrandbits(64):x}.internal:8080/health\n"
        old.append(line)
        edited = f"    weight: {chance.getrandbits(24)}\n"
        new += chance.choice([[edited], [edited, line], []]) if chance.randrange(spacing) == 0 else [line]
    return "".join(old), "".join(new)
