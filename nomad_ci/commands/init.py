"""`init`: sets a repository up, and overwrites nothing."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from nomad_ci import disk, globs
from nomad_ci.commands.lock import write_lock
from nomad_ci.commands.source import Source, find_source
from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.git.repository import Repository
from nomad_ci.git.tree import LOCK_FILE, Tree
from nomad_ci.lock import discovery
from nomad_ci.lock.model import Lock
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.problems import Code, Failure, Problem, count_of, exit_code, some_of, warning
from nomad_ci.report.escaping import printable
from nomad_ci.results import Report

PRE_COMMIT_FILE = ".pre-commit-config.yaml"
WORKFLOW_FILE = ".github/workflows/nomad-ci.yml"
_OTHER_SUFFIXES = (".tpl", ".tmpl", ".tftpl", ".j2", ".json")
ACTION_PLACEHOLDER = "OWNER/nomad-ci@REF"


@dataclass
class _Setup:
    """The repository that is being set up, and what there is to tell the user so far."""

    root: str
    notes: list[str]
    problems: list[Problem]

    def create(self, path: str, text: str) -> bool:
        full_path = os.path.join(self.root, path)
        if os.path.lexists(full_path):
            self.notes.append(f"Kept {path} as it is.")
            return False
        disk.replace_file(full_path, text.encode())
        self.notes.append(f"Wrote {path}.")
        return True


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `init`."""

    source: str | None


def run(options: Options) -> Report:
    source = find_source(options.source)
    with Workspace() as workspace:
        repository = workspace.repository
        setup = _Setup(repository.root, [], [])
        found = workspace.working_copy().lock
        if setup.create(CONFIG_FILE, "".join(_config_lines(found, repository.origin_slug))):
            setup.problems += _exclusions(found)
        snapshot = workspace.working_copy()
        setup.problems += [*snapshot.lock.problems, *_loose_ends(snapshot)]
        if not exit_code(snapshot.lock.problems):
            write_lock(snapshot)
            setup.notes.append(f"Wrote {LOCK_FILE} ({count_of(len(snapshot.lock.jobs), 'job')}).")
        branch = _default_branch(repository)
    _add_hook(setup, source)
    _add_workflow(setup, source, branch)
    setup.notes.append("Next: run `pre-commit install`, give the workflow NOMAD_ADDR and NOMAD_TOKEN, and commit.")
    return Report("init", general=tuple(setup.problems), notes=tuple(setup.notes))


def _default_branch(repository: Repository) -> str:
    if remote_head := repository.ask("symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
        return remote_head.removeprefix("origin/")
    return repository.ask("branch", "--show-current") or "main"


def _exclusions(lock: Lock) -> Iterator[Problem]:
    by_cause: dict[Code, list[str]] = {}
    for job in lock.unreadable:
        by_cause.setdefault(job.problems[0].code, []).append(job.jobspec)
    for code, paths in by_cause.items():
        hint = f"{CONFIG_FILE} gives the reason for each. Mend one and delete its line there to bring it in."
        yield warning(code, f"excluded {count_of(len(paths), 'jobspec')}: {some_of(paths)}", hint)


def _loose_ends(snapshot: Snapshot) -> Iterator[Problem]:
    tree, jobs = snapshot.tree, snapshot.lock.jobs
    others = [path for path in tree.entries if path.endswith(_OTHER_SUFFIXES) and not snapshot.config.selects(path)]
    tree.prepare(others)
    if skipped := [path for path in others if _holds_job(tree, path)]:
        message = f"skipped, by their names, {count_of(len(skipped), 'file')} with a job: {some_of(skipped)}"
        yield warning("setup", message, "Make a template plain, then rename it or add it to `include`.")
    elif not jobs:
        yield warning("setup", "no job was locked", "See `include` and `exclude` in the manual.")
    unset = set()
    for job in jobs:
        unset |= {name for name, variable in job.variables.items() if not variable.has_value}
    if unset:
        message = f"a deploy will need values for {count_of(len(unset), 'variable')}: {some_of(sorted(unset), 10)}"
        yield warning("missing-input", message, "Set them in `vars` or `var_files`, or as NOMAD_VAR_* in the workflow.")


def _holds_job(tree: Tree, path: str) -> bool:
    try:
        content = tree.read(path)
    except Failure:
        return False
    if path.endswith(".json") and b'"TaskGroups"' not in content:
        return False
    return discovery.may_hold_job(path, content)


def _config_lines(lock: Lock, project: str) -> Iterator[str]:
    yield "# Settings for nomad-ci. All are optional.\n\n"
    yield "# Names the ledger in the cluster. Keep it the same if the repository is renamed.\n"
    if project:
        yield f"project = {json.dumps(project, ensure_ascii=False)}\n"
    else:
        yield '# project = "OWNER/NAME"\n'
    if lock.unreadable:
        yield "\nexclude = [\n"
        for job in lock.unreadable:
            pattern = job.jobspec
            if globs.is_glob(pattern):
                pattern = globs.escape(pattern)
            pattern = re.sub("[\ud800-\udfff]", "?", pattern)  # TOML cannot hold bytes that are not UTF-8
            yield f"  # {printable(job.problems[0].message)}\n  {json.dumps(pattern, ensure_ascii=False)},\n"
        yield "]\n"


def _hook_entry(source: Source | None, indent: str) -> str:
    if source:
        lines = [
            f"- repo: {json.dumps(source.url)}",
            f"  rev: {json.dumps(source.revision)}",
            "  hooks:",
            "    - id: nomad-ci-lock",
        ]
    else:
        settings = (
            "name: nomad-ci lock",
            "entry: nomad-ci lock --hook",
            "language: system",
            "always_run: true",
            "pass_filenames: false",
            "verbose: true",
        )
        lines = ["- repo: local", "  hooks:", "    - id: nomad-ci-lock", *(f"      {setting}" for setting in settings)]
    return "".join(f"{indent}{line}\n" for line in lines)


def _add_hook(setup: _Setup, source: Source | None) -> None:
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


def _add_workflow(setup: _Setup, source: Source | None, branch: str) -> None:
    package = os.path.dirname(os.path.dirname(__file__))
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
