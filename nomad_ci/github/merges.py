"""The pull requests that one deploy covers, and which of its results belong to each."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from nomad_ci.core.problems import some_of
from nomad_ci.core.results import Report
from nomad_ci.git.repository import Repository
from nomad_ci.lock import diff
from nomad_ci.lock.snapshot import Snapshot, Workspace

MOST_COMMITS = 50


class Merge(NamedTuple):
    """A merged pull request: its last commit on the branch, and the commit that it landed on."""

    number: int
    commit: str
    base: str


def covered(
    repository: Repository, head: str, bases: Collection[str], pull_request_of: Callable[[str], int | None]
) -> list[Merge]:
    """Newest first, back to the oldest of the `bases` that is within reach. With none, only the head's."""
    line = _line_back_to(repository, head, bases)
    last_commits: dict[int, str] = {}
    for commit in line[:-1] or line:
        if number := pull_request_of(commit):
            last_commits.setdefault(number, commit)
    # Each begins where the one before it ends, since GitHub may know a rebased one only by its last commit.
    landed_on = [*last_commits.values(), line[-1]][1:]
    return [Merge(number, commit, base) for (number, commit), base in zip(last_commits.items(), landed_on, strict=True)]


def _line_back_to(repository: Repository, head: str, bases: Collection[str]) -> list[str]:
    """The head and its first parents, ending with a base."""
    ahead = {base for base in bases if base != head and repository.obtain(base)}
    line, length = [head], 1
    while ahead and len(line) <= MOST_COMMITS and repository.obtain(line[-1]):
        parents = repository.parents(line[-1])
        if not parents:
            break
        line.append(parents[0])
        if parents[0] in ahead:
            ahead.remove(parents[0])
            length = len(line)
    return line[:length]


def shares(report: Report, merges: Sequence[Merge], workspace: Workspace, head: Snapshot) -> list[Report]:
    """A report for each merge, with the rows of what it changed.

    A row that none of them changed, as for a new secret, goes to the newest one that changed anything.
    """
    if len(merges) == 1 and merges[0].commit == report.commit:
        return [report]
    changed = [_changed_keys(merge, report.env or "", workspace, head) for merge in merges]
    if merges and merges[0].commit == report.commit:  # otherwise a direct push answers for them
        unclaimed = {row.key for row in report.jobs}.difference(*changed)
        newest = next((keys for keys in changed if keys), changed[0])
        newest.update(unclaimed)
    reports = []
    for merge, keys in zip(merges, changed, strict=True):
        share = replace(report, jobs=tuple(row for row in report.jobs if row.key in keys))
        if not keys:
            share = replace(share, general=())
        if others := [f"#{other.number}" for other in reversed(merges) if other != merge]:
            note = f"The same deploy covered {some_of(others, 10)}. Each pull request shows its own jobs."
            share = replace(share, notes=(*share.notes, note))
        reports.append(share)
    return reports


def _changed_keys(merge: Merge, env: str, workspace: Workspace, head: Snapshot) -> set[str]:
    before = workspace.earlier(merge.base, head)
    after = head if merge.commit == head.tree.commit else workspace.earlier(merge.commit, head)
    keys = {key for job_env, key in diff.changed_places(before.lock, after.lock) if job_env == env}
    for broken in head.lock.unreadable:  # no lock has it, so its files must tell
        was = before.lock.job(env, broken.key)
        paths = was.paths if was else [broken.jobspec]
        if any(before.tree.entries.get(path) != after.tree.entries.get(path) for path in paths):
            keys.add(broken.key)
    return keys
