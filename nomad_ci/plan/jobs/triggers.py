"""A job's triggers. They follow content: one fires when it has something that the last run did not."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from nomad_ci.core.digests import digest
from nomad_ci.core.problems import Failure
from nomad_ci.ledger import transitions
from nomad_ci.ledger.entry import Entry, Record
from nomad_ci.lock.model import Job, Lock
from nomad_ci.plan.inventory import Inventory
from nomad_ci.plan.run import Run
from nomad_ci.render.target import JobTarget

FILES = "trigger_files"
JOBS = "trigger_jobs."

_MOST_CONTENTS_KEPT = 400  # beyond this, git is asked what the files held


class Triggers:
    """The triggers of one environment's jobs. `revision_of` gives a job's revision, by its key, as of this moment."""

    def __init__(self, run: Run, inventory: Inventory, revision_of: Callable[[str], str]) -> None:
        self._run, self._inventory, self._revision_of = run, inventory, revision_of
        self._from_git: dict[tuple[str, str], Sequence[str] | None] = {}
        self._guard = threading.Lock()

    def noted_in(self, record: Record, target: JobTarget) -> Record:
        """The record, with the present state of the job's triggers."""
        key = {name: ",".join(sorted(revisions)) for name, revisions in self._revisions(target).items()}
        if target.options.always:
            key["always"] = target.release.commit
        if not target.options.trigger_files:
            return replace(record, run_key=key)
        lock, job = target.snapshot.lock, target.job
        key[FILES] = _digest_of(lock, job)
        contents = _contents_of(lock, job) if len(job.trigger_files) <= _MOST_CONTENTS_KEPT else None
        return replace(record, run_key=key, trigger_contents=contents)

    def _revisions(self, target: JobTarget) -> dict[str, list[str]]:
        """Jobs of one ID in several namespaces share a name."""
        revisions: dict[str, list[str]] = {}
        for key in dict.fromkeys(self._inventory.triggers_of(target)):
            revisions.setdefault(JOBS + self._inventory.id_of(key), []).append(self._revision_of(key))
        return revisions

    def fired(self, target: JobTarget, wanted: Record, last: Record) -> list[str]:
        """The names of those with new content. Dropping or rearranging one is no reason to run."""
        changed = [name for name, value in wanted.run_key.items() if last.run_key.get(name) != value]
        if target.is_kept_at_its_commit:  # nothing in that commit is new, though a rollback may have gone back to it
            changed = [name for name in changed if name.startswith(JOBS) and name in last.run_key]
        return [name for name in changed if self._has_new_content(name, target, wanted, last)]

    def _has_new_content(self, name: str, target: JobTarget, wanted: Record, last: Record) -> bool:
        if name not in last.run_key:
            return name != FILES or bool(target.job.trigger_files)
        if name != FILES:
            return _has_more(wanted.run_key[name].split(","), last.run_key[name].split(","))
        before: Sequence[str] | None = last.trigger_contents
        if before is None:
            before = self._contents_in_git(last)
        return before is None or _has_more(_contents_of(target.snapshot.lock, target.job), before)

    def _contents_in_git(self, record: Record) -> Sequence[str] | None:
        key = (record.run_commit or record.commit, record.run_key[FILES])
        with self._guard:
            if key not in self._from_git:
                self._from_git[key] = self._look_in_git(*key)
            return self._from_git[key]

    def _look_in_git(self, commit: str, files_digest: str) -> Sequence[str] | None:
        workspace = self._run.workspace
        try:
            if not workspace.repository.obtain(commit):
                return None
            lock = workspace.earlier(commit, self._run.head).lock
        except Failure:
            return None
        for job in lock.jobs:  # the digest finds the files, wherever the jobspec was then
            if _digest_of(lock, job) == files_digest:
                return _contents_of(lock, job)
        return None

    def with_whole_run_key(self, entry: Entry, target: JobTarget) -> Entry:
        """Format 1 kept only the last revision of jobs that share an ID. The others count as they now stand."""
        record = entry.latest
        if not record.has_partial_run_key:
            return entry
        key = dict(record.run_key)
        for name, revisions in self._revisions(target).items():
            if name in key:
                key[name] = ",".join(sorted([*revisions[:-1], key[name]]))
        return transitions.refreshed(entry, replace(record, run_key=key, has_partial_run_key=False))


def as_of_last_run(wanted: Record, last: Record) -> Record:
    """The record for a job that does not run now. It remembers its last run, in case a trigger goes back to that."""
    if wanted.run_key == last.run_key:
        return wanted
    commit = last.run_commit or last.commit
    return replace(wanted, run_key=last.run_key, trigger_contents=last.trigger_contents, run_commit=commit)


def _digest_of(lock: Lock, job: Job) -> str:
    return digest({path: lock.oids[path] for path in job.trigger_files})


def _contents_of(lock: Lock, job: Job) -> tuple[str, ...]:
    return tuple(sorted(lock.oids[path][:10] for path in job.trigger_files))


def _has_more(now: Iterable[str], before: Iterable[str]) -> bool:
    """A second file with the same content is new, too."""
    return bool(Counter(now) - Counter(before))
