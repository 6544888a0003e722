"""Where this run's commit stands among those that have been deployed."""

import threading
from collections.abc import Collection
from functools import cached_property

from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.formats import Header
from nomad_ci.lock import diff
from nomad_ci.plan.run import Run

_MOST_COMMITS = 10_000


class Ancestry:
    """Asks git which commits came after ours. With `fetches`, a shallow clone is deepened to find out."""

    def __init__(self, run: Run, header: Header | None, *, fetches: bool) -> None:
        self._repository, self._ours = run.workspace.repository, run.origin.commit
        self._run = run
        self._header, self._fetches = header or Header(), fetches
        self._answers: dict[str, bool | None] = {"": False, self._ours: False}
        self._unmerged: dict[str, bool] = {}
        self._guard = threading.Lock()

    def is_later(self, commit: str) -> bool | None:
        """None when the history that would tell cannot be had."""
        with self._guard:
            if commit not in self._answers:
                self._answers[commit] = self._ask(commit)
            return self._answers[commit]

    def _ask(self, commit: str) -> bool | None:
        if self._fetches:
            return self._repository.is_ancestor(self._ours, commit)
        return self._precedes(self._ours, commit)

    def _precedes(self, older: str, newer: str) -> bool:
        """By the history that is here."""
        return self._repository.ask("merge-base", "--is-ancestor", "--end-of-options", older, newer) is not None

    def is_elsewhere(self, commit: str) -> bool:
        """Whether it is known to be on another branch: neither before ours nor after it."""
        if commit == self._ours or self.is_later(commit) or self._repository.is_shallow():
            return False
        return not self._precedes(commit, self._ours)

    def has_forked_before(self, commit: str) -> bool:
        """Whether the history that is here shows that it has commits which ours lacks."""
        return self._repository.ask("merge-base", "--end-of-options", commit, self._ours) not in (None, commit)

    def is_unmerged(self, commit: str) -> bool:
        """Whether it is outside our history. The last deployed one does not count: a force push has dropped that."""
        if commit in (self._ours, self._header.commit) or self.is_later(commit):
            return False
        with self._guard:
            if commit not in self._unmerged:
                is_here = self._repository.obtain(commit)  # if not, it was never pushed
                self._unmerged[commit] = not is_here or self._repository.is_ancestor(commit, self._ours) is False
            return self._unmerged[commit]

    def has_changed_since_last_deploy(self, key: str) -> bool:
        """Whether git has changed a job since the whole environment was last deployed. True if that is not known."""
        return self._changed_keys is None or key in self._changed_keys

    @cached_property
    def _changed_keys(self) -> set[str] | None:
        run = self._run
        if not self._repository.obtain(self._header.commit):
            return None
        before = run.workspace.earlier(self._header.commit, run.head)
        return {item.job.key for item in diff.diff(before.lock, run.head.lock) if item.job.env == run.env}

    def as_of(self, seconds: int, known: Collection[str]) -> str | None:
        """The commit that our branch was at then: its newest that is older, or was `known` by then.

        A plan goes by its base, since the change under review has yet to be merged. None if git cannot tell.
        """
        tip = self._ours
        if self._run.base and not self._fetches:
            tip = self._run.base.tree.commit or tip
        with self._guard:
            found = self._newest_before(tip, seconds, known)
            if not found and self._repository.is_shallow():
                self._repository.fetch_history(tip)
                found = self._newest_before(tip, seconds, known)
            return found

    def _newest_before(self, tip: str, seconds: int, known: Collection[str]) -> str | None:
        for commit, committed_at in self._repository.commit_times(tip, _MOST_COMMITS):
            if commit in known or committed_at < seconds:
                return commit
        return None

    @property
    def going_back_from(self) -> str:
        """The latest commit that was deployed in full, if ours is behind it."""
        for commit in (self._header.rolled_back_from, self._header.commit):
            if self.is_later(commit):
                return commit
        return ""

    def is_ahead(self, entry: Entry | None) -> bool:
        """Whether the job has been deployed by name from a later commit."""
        return entry is not None and bool(self.is_later(entry.named_at))

    def is_superseded(self, entry: Entry | None) -> bool:
        """Whether it is to be left alone, since an older commit never undoes a newer one unless it is told to."""
        options = self._run.options
        return not options.allow_rollback and not options.vars_only and self.is_ahead(entry)

    def is_going_back(self, entry: Entry | None) -> bool:
        if self._run.options.vars_only:
            return False
        return bool(self.going_back_from) or self.is_ahead(entry)
