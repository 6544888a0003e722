"""The GitHub workflow that plans pull requests and deploys merges."""

import json
import os

import nomad_ci
from nomad_ci import disk
from nomad_ci.commands.setup.hook import PRE_COMMIT_FILE
from nomad_ci.commands.setup.progress import Setup
from nomad_ci.commands.source import Source
from nomad_ci.git.repository import Repository
from nomad_ci.problems import warning

WORKFLOW_FILE = ".github/workflows/nomad-ci.yml"
ACTION_PLACEHOLDER = "OWNER/nomad-ci@REF"


def default_branch(repository: Repository) -> str:
    if remote_head := repository.ask("symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
        return remote_head.removeprefix("origin/")
    return repository.ask("branch", "--show-current") or "main"


def add_workflow(setup: Setup, source: Source | None, branch: str) -> None:
    package = os.path.dirname(nomad_ci.__file__)
    # A wheel carries the example inside the package; a checkout has it beside it.
    places = (os.path.join(folder, "examples/workflows/basic.yml") for folder in (package, os.path.dirname(package)))
    template = next(filter(None, map(disk.read_if_present, places))).decode()
    action = ACTION_PLACEHOLDER
    if source and source.action:
        action = source.action
    workflow = template.replace(ACTION_PLACEHOLDER, action).replace("[main]", f"[{json.dumps(branch)}]")
    if setup.create(WORKFLOW_FILE, workflow) and action == ACTION_PLACEHOLDER:
        message = f"nomad-ci's own address on GitHub is not known, so the workflow says `{ACTION_PLACEHOLDER}`"
        hint = f"Fill it in. Put the same in {PRE_COMMIT_FILE}, whose hook otherwise works only on this machine."
        setup.problems.append(warning("setup", message, hint, WORKFLOW_FILE))
