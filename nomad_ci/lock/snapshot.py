"""A tree with its config and lock, and a check of the lock that was committed in it."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property

from nomad_ci.config.settings import CONFIG_FILE, Config
from nomad_ci.core import disk
from nomad_ci.core.cache import Cache
from nomad_ci.core.problems import Failure, Problem, Severity, failure, some_of
from nomad_ci.git.repository import GitError, Repository
from nomad_ci.git.tree import LOCK_FILE, REGULAR_MODES, Tree
from nomad_ci.git.working_copy import Scope, WorkingCopy
from nomad_ci.lock import build, file_format
from nomad_ci.lock.diff import Mention, mentions
from nomad_ci.lock.model import Lock


@dataclass(frozen=True)
class Snapshot:
    """A tree with its config and its lock.

    `lock` is always the true one: only analysis can verify a committed lock, and the cache makes that cheap.
    """

    tree: Tree
    config: Config
    lock: Lock

    @cached_property
    def lock_text(self) -> bytes:
        return file_format.dumps(self.lock)

    @cached_property
    def is_stale(self) -> bool:
        written = self.tree.read_lock()
        file_format.refuse_newer(written)
        return self.lock.is_whole and not file_format.is_same(written, self.lock_text)

    @cached_property
    def written_lock(self) -> Lock | None:
        """The lock as it is written in the tree. None if it is missing or corrupt."""
        return file_format.loads(self.tree.read_lock())

    def staleness(self, severity: Severity) -> list[Problem]:
        if not self.is_stale:
            return []
        hint = "Run `nomad-ci lock` and commit the result."
        if severity == "warning":
            hint += " The files were read instead, so nothing was missed."
        message = f"the lock {self.how_stale(self.tree.read_lock())}"
        return [Problem("stale-lock", message, hint, LOCK_FILE, severity=severity)]

    def how_stale(self, text: bytes | None) -> str:
        """What is wrong with a written lock that is not the true one."""
        if text is None:
            return "is missing"
        written = file_format.loads(text)
        if written is None:
            return "is corrupt or has a merge conflict"
        if changes := mentions(written, self.lock):
            return f"is out of date for {some_of(dict.fromkeys(change.text for change in changes))}"
        return "is out of date"


class Workspace(ExitStack):
    """One repository and its cache. It opens snapshots, and closes them together."""

    def __init__(self, directory: str = ".") -> None:
        super().__init__()
        self.repository = Repository(directory)
        has_config_here = os.path.exists(os.path.join(directory, CONFIG_FILE))
        if has_config_here and not os.path.samefile(directory, self.repository.root):
            message = f"the {CONFIG_FILE} in this folder would be ignored: only the one at the repository's root counts"
            raise failure("config", message, "Move it there, and limit it to this folder with `include`.")
        self.cache = Cache(self.repository.git_dir)
        self.callback(self.cache.save)
        self._earlier: dict[str, Snapshot] = {}

    def working_copy(self, scope: Scope = "all") -> Snapshot:
        return self._snapshot(self.enter_context(WorkingCopy(self.repository, scope)))

    def at(self, revision: str) -> Snapshot:
        return self._snapshot(self.enter_context(Tree.at(self.repository, self.repository.commit(revision))))

    def earlier(self, revision: str, head: Snapshot) -> Snapshot:
        """A commit to compare with. Nothing wrong in it can be mended now, so nothing in it is an error."""
        if revision not in self._earlier:
            tree = self.enter_context(head.tree.sibling(self.repository.commit(revision)))
            try:
                config = build.read_config(tree, self.cache) or head.config
            except GitError:
                raise
            except Failure:
                config = head.config
            lock = build.build(tree, config, self.cache)
            if lock.unreadable:
                lock = _mended(tree, lock)
            self._earlier[revision] = Snapshot(tree, config, lock)
        return self._earlier[revision]

    def changes_since(self, commit: str | None, head: Snapshot) -> list[Mention]:
        """The jobs and resources that differ from a commit's.

        Where files were only edited, it analyses just the jobs and resources that are made from them.
        """
        if not commit:
            return mentions(Lock(), head.lock)
        tree = self.enter_context(head.tree.sibling(commit))
        edited = {path for path, _ in tree.entries.items() ^ head.tree.entries.items()}
        only_edits = all(_is_regular(tree, path) and _is_regular(head.tree, path) for path in edited)
        if not only_edits or not edited.isdisjoint(_settings_files(tree, head)):
            return mentions(self.earlier(commit, head).lock, head.lock)
        specs = edited | {job.jobspec for job in head.lock.jobs if not edited.isdisjoint(job.paths)}
        specs |= {resource.path for resource in head.lock.resources if resource.spec_file in edited}
        after = replace(
            head.lock,
            jobs=tuple(job for job in head.lock.jobs if job.jobspec in specs),
            resources=tuple(resource for resource in head.lock.resources if resource.path in specs),
        )
        return mentions(build.build(tree, head.config, self.cache, specs), after)

    def _snapshot(self, tree: Tree) -> Snapshot:
        config = build.read_config(tree, self.cache) or Config({})
        return Snapshot(tree, config, build.build(tree, config, self.cache))


def _is_regular(tree: Tree, path: str) -> bool:
    return path in tree.entries and tree.entries[path][0] in REGULAR_MODES


def _settings_files(base: Tree, head: Snapshot) -> list[str]:
    """The files in which an edit could bear on any job."""
    return [head.tree.resolve(CONFIG_FILE).path, *base.attribute_files]


def _mended(tree: Tree, lock: Lock) -> Lock:
    """Takes from the committed lock the jobs that cannot be analysed here, as when a submodule has moved on."""
    written = file_format.loads(tree.read_lock()) or Lock()
    gaps = {(job.env, job.key) for job in lock.unreadable}
    known = {(job.env, job.address) for job in lock.jobs}
    found = [job for job in written.jobs if (job.env, job.key) in gaps and (job.env, job.address) not in known]
    gaps -= {(job.env, job.key) for job in found}
    unreadable = tuple(job for job in lock.unreadable if (job.env, job.key) in gaps)
    oids = {path: written.oids[path] for job in found for path in job.paths} | dict(lock.oids)
    return replace(lock, jobs=(*lock.jobs, *found), oids=oids, unreadable=unreadable)


def write_lock(snapshot: Snapshot) -> bool:
    """Writes the lock to the working copy if it is stale, and returns whether it was."""
    if snapshot.is_stale:
        disk.replace_file(os.path.join(snapshot.tree.repository.root, LOCK_FILE), snapshot.lock_text)
    return snapshot.is_stale
