"""`lock`: rewrites the lock, by hand or as the pre-commit hook."""

import os
from dataclasses import dataclass, replace

from nomad_ci import disk
from nomad_ci.commands.selection import job_report
from nomad_ci.git.tree import LOCK_FILE
from nomad_ci.git.working_copy import Scope, WorkingCopy
from nomad_ci.lock import file_format
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.problems import Problem, count_of, exit_code, some_of
from nomad_ci.results import Report

_VERBS = {"added": "adds", "changed": "changes", "removed": "removes"}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `lock`."""

    check: bool
    hook: bool
    format: str


def run(options: Options) -> Report:
    with Workspace() as workspace:
        snapshot = workspace.working_copy(_scope(options))
        problems = snapshot.lock.problems
        listed = () if options.format == "text" else snapshot.lock.jobs  # text names none, and a hook must be quick
        report = Report("lock", tuple(map(job_report, listed)), tuple(problems))
        if exit_code(problems):
            return report
        if options.check and snapshot.is_stale:
            return replace(report, general=(*problems, *snapshot.staleness("error")))
        state = "Wrote" if write_lock(snapshot) else "Up to date:"
        if not options.hook:
            return replace(report, notes=(f"{state} {LOCK_FILE} ({count_of(len(snapshot.lock.jobs), 'job')}).",))
        return replace(report, general=(*problems, *_unstaged(snapshot)), notes=_summary(workspace, snapshot))


def write_lock(snapshot: Snapshot) -> bool:
    if snapshot.is_stale:
        disk.replace_file(os.path.join(snapshot.tree.repository.root, LOCK_FILE), snapshot.lock_text)
    return snapshot.is_stale


def _scope(options: Options) -> Scope:
    if not options.hook:
        return "all"
    if "GIT_INDEX_FILE" in os.environ:  # during a commit, git names the index that it will commit
        return "staged"
    return "tracked"  # as for `pre-commit run --all-files`


def _unstaged(snapshot: Snapshot) -> list[Problem]:
    tree = snapshot.tree
    assert isinstance(tree, WorkingCopy)
    if file_format.is_same(tree.read_staged_lock(), snapshot.lock_text):
        return []
    command = "git add"
    if not tree.lock_item and tree.repository.ask("check-ignore", "--quiet", LOCK_FILE) is not None:
        command = "git add --force"
    hint = f"Run `{command} {LOCK_FILE}` and commit again."
    return [Problem("stale-lock", "the lock is now up to date, but not staged", hint, LOCK_FILE)]


def _summary(workspace: Workspace, snapshot: Snapshot) -> tuple[str, ...]:
    differences = workspace.changes_since(workspace.repository.find_commit("HEAD"), snapshot)
    clauses = []
    for change, verb in _VERBS.items():
        found = [item for item in differences if item.change == change]
        if names := dict.fromkeys(f"{item.job.id} ({some_of(item.because, 3)})" for item in found):
            clauses.append(f"{verb} {some_of(names, 10)}")
    if not clauses:
        return ()
    return (f"This commit {'; '.join(clauses)}.",)
