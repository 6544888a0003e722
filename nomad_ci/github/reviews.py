"""The plans that were shown on the pull requests which a deploy covers."""

import threading
from collections.abc import Callable, Iterator

from nomad_ci.core.problems import Failure, failure
from nomad_ci.git.repository import Repository
from nomad_ci.github.merges import MOST_COMMITS
from nomad_ci.plan import saved
from nomad_ci.plan.saved import SavedPlan

Lookup = Callable[[str], tuple[int, str] | None]  # for a commit, its pull request and the plan saved in our comment


class PullRequestPlans:
    """Walks back from a commit, no further than it must, and asks GitHub about each commit once."""

    def __init__(self, repository: Repository, head: str, env: str, look_up: Lookup) -> None:
        self._repository, self._head, self._env, self._look_up = repository, head, env, look_up
        self._found: dict[str, tuple[int, str] | None] = {}
        self._parents: dict[str, str | None] = {}
        self._failures: dict[str, Failure] = {}
        self._guard = threading.Lock()

    def since(self, deployed: str) -> Iterator[SavedPlan]:
        """Newest first, back to that commit. Raises `Failure` where GitHub cannot say.

        A pull request whose plan is missing or damaged gives an empty one.
        """
        commit: str | None = self._head
        numbers = set()
        for _ in range(MOST_COMMITS):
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
            if commit not in self._found and commit not in self._failures:
                try:
                    self._parents[commit] = self._first_parent(commit)
                    self._found[commit] = self._look_up(commit)
                except Failure as error:  # kept, so that each job does not wait for GitHub in its turn
                    self._failures[commit] = error
            if commit in self._failures:
                raise self._failures[commit]
            return self._found[commit], self._parents[commit]

    def _first_parent(self, commit: str) -> str | None:
        if not self._repository.obtain(commit):
            message = f"the commit {commit[:7]} cannot be fetched from GitHub, to find its pull request's plan"
            raise failure("github", message, "Check that the job has `contents: read`, and run the workflow again.")
        parents = self._repository.parents(commit)
        return parents[0] if parents else None

    def _read(self, text: str) -> SavedPlan:
        try:
            return saved.read(text.encode(), "the comment")
        except Failure:
            return SavedPlan(self._env)
