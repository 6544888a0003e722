"""The plans that were shown on the pull requests which a deploy covers."""

import threading
from collections.abc import Callable, Iterator

from nomad_ci.git.repository import Repository
from nomad_ci.plan import saved
from nomad_ci.plan.saved import SavedPlan
from nomad_ci.problems import Failure

_MOST_COMMITS = 50

Lookup = Callable[[str], tuple[int, str] | None]  # for a commit, its pull request and the plan saved in our comment


class PullRequestPlans:
    """Walks back from a commit, no further than it must, and asks GitHub about each commit once."""

    def __init__(self, repository: Repository, head: str, env: str, look_up: Lookup) -> None:
        self._repository, self._head, self._env, self._look_up = repository, head, env, look_up
        self._found: dict[str, tuple[int, str] | None] = {}
        self._parents: dict[str, str | None] = {}
        self._guard = threading.Lock()

    def since(self, deployed: str) -> Iterator[SavedPlan]:
        """Newest first, back to that commit. A pull request with no plan that can be read gives an empty one."""
        commit: str | None = self._head
        numbers = set()
        for _ in range(_MOST_COMMITS):
            if not commit:
                return
            found, parent = self._at(commit)
            if found and found[0] not in numbers:
                numbers.add(found[0])
                yield self._read(found[1])
            # The last deployed commit's own plan counts only for a second try at that very commit.
            commit = None if deployed in (commit, parent) else parent

    def _at(self, commit: str) -> tuple[tuple[int, str] | None, str | None]:
        with self._guard:
            if commit not in self._found:
                try:
                    self._found[commit] = self._look_up(commit)
                    parents = self._repository.parents(commit) if self._repository.obtain(commit) else []
                except Failure:  # GitHub is not asked again
                    self._found.setdefault(commit, None)
                    parents = []
                self._parents[commit] = parents[0] if parents else None
            return self._found[commit], self._parents[commit]

    def _read(self, text: str) -> SavedPlan:
        try:
            return saved.read(text.encode(), "the comment")
        except Failure:
            return SavedPlan(self._env)
