"""The files that `init` adds beside the config: the hook's entry for pre-commit, and the GitHub workflow."""

import json
import os
import re
import shutil
from dataclasses import dataclass, field

import yaml

import nomad_ci
from nomad_ci.core import disk
from nomad_ci.core.problems import Problem, warning
from nomad_ci.git.repository import Repository
from nomad_ci.init.source import Source

PRE_COMMIT_FILE = ".pre-commit-config.yaml"
WORKFLOW_FILE = ".github/workflows/nomad-ci.yml"
ACTION_PLACEHOLDER = "OWNER/nomad-ci@REF"
_USUAL_DEFAULTS = ("main", "master", "trunk")
_LOCAL_HOOKS = {
    "nomad-ci-lock": (
        "name: nomad-ci lock",
        "entry: nomad-ci lock --hook",
        "language: system",
        "always_run: true",
        "pass_filenames: false",
        "verbose: true",
    ),
    "nomad-ci-validate": (
        "name: nomad-ci validate",
        "entry: nomad-ci validate --",
        "language: system",
        "require_serial: true",
    ),
}


@dataclass
class Setup:
    """The repository that is being set up, and what there is to tell the user so far."""

    root: str
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def create(self, path: str, text: str) -> bool:
        """Writes a file unless it exists, and returns whether it did."""
        full_path = os.path.join(self.root, path)
        if os.path.lexists(full_path):
            self.notes.append(f"Kept {path} as it is.")
            return False
        disk.replace_file(full_path, disk.encode(text))
        self.notes.append(f"Wrote {path}.")
        return True


def add_hook(setup: Setup, source: Source | None) -> None:
    path = os.path.join(setup.root, PRE_COMMIT_FILE)
    existing = disk.read_if_present(path)
    if existing is None or b"nomad-ci-lock" in existing:
        setup.create(PRE_COMMIT_FILE, "repos:\n" + _hook_entry(source, "  "))
    elif extended := _with_hook(existing, source):
        disk.replace_file(os.path.realpath(path), extended)
        setup.notes.append(f"Added the hook to {PRE_COMMIT_FILE}.")
    else:
        hint = f"Add this to its `repos`: {json.dumps(yaml.safe_load(_hook_entry(source, ''))[0])}"
        setup.problems.append(
            warning("setup", "the hook cannot be added without rewriting the file", hint, PRE_COMMIT_FILE)
        )


def _hook_entry(source: Source | None, indent: str) -> str:
    """The validate hook fails without the nomad binary, so it is on only where there is one."""
    hooks = [hook for hook in _LOCAL_HOOKS if hook == "nomad-ci-lock" or shutil.which("nomad")]
    lines = ["- repo: local", "  hooks:"]
    if source:
        lines = [f"- repo: {json.dumps(source.url)}", f"  rev: {json.dumps(source.revision)}", "  hooks:"]
    for hook in hooks:
        lines.append(f"    - id: {hook}")
        if not source:
            lines += [f"      {setting}" for setting in _LOCAL_HOOKS[hook]]
    return "".join(f"{indent}{line}\n" for line in lines)


def _with_hook(existing: bytes, source: Source | None) -> bytes | None:
    """The file with our entry at the end of its `repos`, if that can be done by adding lines alone."""
    text = existing.decode(errors="surrogateescape")
    repos = re.search(r"(?m)^\ufeff?repos:.*\n(?:[ \t]*(?:#.*|\r)?\n)*( *)-(?s:.*?)(?=^\w|\Z)", text)
    if not repos:
        return None
    newline = "\r\n" if "\r\n" in text else "\n"
    entry = _hook_entry(source, repos[1])
    before = text[: repos.end()]
    if not before.endswith("\n"):
        before += newline
    extended = disk.encode(before + entry.replace("\n", newline) + text[repos.end() :])
    try:
        old = yaml.safe_load(existing)
        if yaml.safe_load(extended) == old | {"repos": old["repos"] + yaml.safe_load(entry)}:
            return extended
    except (yaml.YAMLError, TypeError, KeyError):
        pass
    return None


def default_branch(repository: Repository) -> str:
    """The branch that deploys are to come from.

    Only a clone has `origin/HEAD`, and the set-up is often done on a branch of its own.
    """
    if remote_head := repository.ask("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"):
        return remote_head.removeprefix("refs/remotes/origin/")
    current = repository.ask("branch", "--show-current")
    for prefix in ("refs/remotes/origin/", "refs/heads/"):
        refs = repository.ask("for-each-ref", "--format=%(refname)", prefix) or ""
        names = [ref.removeprefix(prefix) for ref in refs.splitlines()]
        if usual := [name for name in _USUAL_DEFAULTS if name in names]:
            return usual[0]
        if len(names) == 1 and names != [current]:
            return names[0]
    return current or "main"


def add_workflow(setup: Setup, source: Source | None, branch: str, envs: list[str], secrets: list[str]) -> None:
    package = os.path.dirname(nomad_ci.__file__)
    # A wheel carries the example inside the package; a checkout has it beside it.
    places = (os.path.join(folder, "examples/workflows/basic.yml") for folder in (package, os.path.dirname(package)))
    template = next(filter(None, map(disk.read_if_present, places))).decode()
    action = ACTION_PLACEHOLDER
    if source and source.action:
        action = source.action
    workflow = (
        _with_deploys(template, envs, secrets)
        .replace(ACTION_PLACEHOLDER, action)
        .replace("[main]", f"[{json.dumps(branch)}]")
    )
    if setup.create(WORKFLOW_FILE, workflow) and action == ACTION_PLACEHOLDER:
        message = f"nomad-ci's own address on GitHub is not known, so the workflow says `{ACTION_PLACEHOLDER}`"
        hint = f"Fill it in. Put the same in {PRE_COMMIT_FILE}, whose hook otherwise works only on this machine."
        setup.problems.append(warning("setup", message, hint, WORKFLOW_FILE))


def _with_deploys(template: str, envs: list[str], secrets: list[str]) -> str:
    """The example ends with its deploy. That gets the secrets, and a copy for each environment, in their order."""
    start, heading, job = template.rpartition("  deploy:\n")
    job += "".join(f"          NOMAD_VAR_{name}: ${{{{ secrets.{secret_for(name)} }}}}\n" for name in secrets)
    if len(envs) == 1:
        return start + heading + job
    jobs, earlier = [], None
    for env in envs:
        name = "deploy-" + re.sub(r"[^\w-]", "-", env)
        needs = f"    needs: {earlier}\n" if earlier else ""
        own = job.replace("environment: production", f"environment: {json.dumps(env)}")
        own = own.replace("        env:\n", f"        with:\n          env: {json.dumps(env)}\n        env:\n")
        jobs.append(f"  {name}:\n{needs}{own}")
        earlier = name
    start = start.replace(
        'the GitHub environment "production", and limit that', "each GitHub environment, and limit those"
    )
    return start + "\n".join(jobs)


def secret_for(variable: str) -> str:
    """GitHub keeps names that begin with its own for itself."""
    return re.sub(r"\W|^(?=GITHUB_)", "_", variable.upper(), flags=re.ASCII)
