"""`lock --hook`: keeps the lock in step with a commit, and leaves it alone if the commit touches no job."""

import os
from dataclasses import replace

from nomad_ci.core.problems import Problem, exit_code, some_of
from nomad_ci.core.results import Report
from nomad_ci.git import committing
from nomad_ci.git.tree import LOCK_FILE
from nomad_ci.git.working_copy import WorkingCopy
from nomad_ci.lock import file_format, touched
from nomad_ci.lock.diff import Mention
from nomad_ci.lock.snapshot import Workspace, write_lock

_VERBS = {"added": "adds", "changed": "changes", "removed": "removes"}


class Hook:
    """One run of the hook. Outside a commit, as under `pre-commit run --all-files`, it always mends the lock."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._repository = workspace, workspace.repository
        self._is_commit = committing.is_under_way()
        self.snapshot = workspace.working_copy("staged" if self._is_commit else "tracked")
        assert isinstance(self.snapshot.tree, WorkingCopy)
        self._tree = self.snapshot.tree

    def run(self, report: Report, *, may_stage: bool) -> Report:
        head = self._repository.head
        merged = committing.merged_commits(self._repository)
        # A merge whose jobs and lock are those of one side has nothing of its own to lock.
        parents = [head, *merged] if head and self._is_commit else []
        watched = touched.watch(self.snapshot)
        if any(touched.changes_nothing_watched(self._tree.sibling(parent), self._tree, watched) for parent in parents):
            return replace(report, general=())
        if exit_code(report.problems):  # what was broken before is not this commit's to mend
            return replace(report, general=()) if self._has_the_lock_of(parents) else report
        changes = self._workspace.changes_since(head, self.snapshot)
        if self._has_the_lock_of([parent for parent in parents if parent != head or not changes]):
            return report
        return self._update(replace(report, notes=_summary(changes)), may_stage)

    def _has_the_lock_of(self, commits: list[str]) -> bool:
        return any(touched.gives_the_same_lock(self._workspace, commit, self.snapshot) for commit in commits)

    def _update(self, report: Report, may_stage: bool) -> Report:
        staged = self._tree.read_staged_lock()
        if file_format.is_same(staged, self.snapshot.lock_text):
            write_lock(self.snapshot)
            return report
        notes = report.notes or (f"The lock in git {self.snapshot.how_stale(staged)}.",)
        obstacle = self._obstacle_to_staging() if may_stage else ""
        write_lock(self.snapshot)
        if may_stage and not obstacle:
            obstacle = self._stage()
            if not obstacle:
                return replace(report, notes=(*notes, f"Staged {LOCK_FILE}."))
        message = "the lock is now up to date, but not staged" + (f": {obstacle}" if obstacle else "")
        problem = Problem("stale-lock", message, self._how_to_stage(), LOCK_FILE)
        return replace(report, general=(*report.general, problem), notes=notes)

    def _obstacle_to_staging(self) -> str:
        if not self._is_commit:
            return "no commit is under way"
        if committing.is_automatic_merge():
            return "a merge does not take what a hook stages"
        if committing.has_throwaway_index(self._repository):
            return "this commit takes only the paths that it names"
        if self._tree.lock_item and "PRE_COMMIT" in os.environ:
            staged_oid = self._tree.lock_item[1]
            if committing.has_set_aside_changes(self._repository.root, LOCK_FILE, staged_oid):
                return "it seems to have unstaged changes"
        return ""

    def _stage(self) -> str:
        """What stood in the way, if anything did."""
        self._repository.ask("-c", "core.safecrlf=false", "add", "--", LOCK_FILE)
        staged = self._repository.ask("cat-file", "blob", f":{LOCK_FILE}")  # `add` can pass over a file in silence
        if staged and file_format.is_same(os.fsencode(f"{staged}\n"), self.snapshot.lock_text):
            return ""
        return "git ignores it" if self._is_ignored() else "git did not take it"

    def _is_ignored(self) -> bool:
        return not self._tree.lock_item and self._repository.ask("check-ignore", "--quiet", LOCK_FILE) is not None

    def _how_to_stage(self) -> str:
        command = f"`git add --force {LOCK_FILE}`" if self._is_ignored() else f"`git add {LOCK_FILE}`"
        if not self._is_commit:
            return f"Run {command} and commit it."
        if committing.is_automatic_merge():
            return f"Run {command} and then `git commit`."
        if committing.has_throwaway_index(self._repository):
            return f"Run {command} and commit again, with {LOCK_FILE} among the paths."
        return f"Run {command} and commit again."


def _summary(changes: list[Mention]) -> tuple[str, ...]:
    clauses = []
    for change, verb in _VERBS.items():
        if names := [item.text for item in changes if item.change == change]:
            clauses.append(f"{verb} {some_of(names, 10)}")
    if not clauses:
        return ()
    return (f"This commit {'; '.join(clauses)}.",)
