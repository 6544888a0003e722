"""`action.yml` itself, under act. That always dials out once, so it runs only in a namespace with nothing but lo."""

import json
import os
import re
import subprocess
import sys

import pytest
import yaml

from support import tools
from tests.helpers.repository import PROJECT

EXAMPLES = sorted((PROJECT / "examples" / "workflows").glob("*.yml"))


def run_isolated(name, tmp_path, **variables):
    tools.program("act")
    isolate = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"])]
    inside = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path}/inside", f"tests/action/{name}"]
    variables |= {name: text for name, text in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run([*isolate, *inside], cwd=PROJECT, env=variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def test_pull_request_to_deploy(tmp_path, nomad, wheels):
    tools.program("gitea")
    run_isolated("inside_namespace.py", tmp_path, WHEELS=str(wheels))


def test_every_example_works(tmp_path, nomad):
    run_isolated("examples_inside_namespace.py", tmp_path)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_actionlint_passes_on_the_example(repo, example):
    # As a local action, so that actionlint also checks the inputs against action.yml.
    workflow = example.read_text().replace("OWNER/nomad-ci@REF", "./nomad-ci")
    repo.write(
        {
            ".github/workflows/local.yml": workflow,
            ".github/workflows/as-is.yml": example.read_text(),
            "nomad-ci/action.yml": (PROJECT / "action.yml").read_text(),
        }
    )
    run = repo.execute(tools.program("actionlint"))
    assert (run.code, run.out) == (0, "")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_that_plans_or_deploys_may_write_its_comment(example):
    workflow = yaml.safe_load(example.read_text())
    for job in workflow["jobs"].values():
        steps = [step for step in job["steps"] if "nomad-ci@" in step.get("uses", "")]
        usual = "status" if "schedule" in workflow[True] else "plan"  # YAML reads the key `on` as true
        comments = any(step.get("with", {}).get("command", usual) not in ("lock", "status") for step in steps)
        assert not comments or job.get("permissions", workflow["permissions"]).get("pull-requests") == "write"


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_no_example_gives_a_pull_request_a_token_that_deploys(example):
    workflow = yaml.safe_load(example.read_text())
    assert "secrets" not in json.dumps(workflow.get("env"))
    for job in workflow["jobs"].values():
        if re.search(r"secrets\.(NOMAD|JOBS_REPOSITORY)_TOKEN", json.dumps(job)):
            assert "environment" in job
            conditions = [job.get("if"), workflow["jobs"].get(job.get("needs"), {}).get("if")]
            assert "pull_request" not in workflow[True] or "github.event_name == 'push'" in conditions
