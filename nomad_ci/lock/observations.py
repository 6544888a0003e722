"""The questions that an analysis put to the tree. While the answers stay the same, so does its result."""

from collections.abc import Callable
from typing import Any

from nomad_ci.core import globs
from nomad_ci.core.problems import Failure
from nomad_ci.git.tree import REGULAR_MODES, Resolved, Tree

Observation = tuple[str, str, Any]  # question, subject, answer as JSON


def _resolution(tree: Tree, path: str) -> str:
    item = tree.entries.get(path)
    if item and item[0] in REGULAR_MODES:  # the usual case, asked thousands of times in a hook
        tree.sought.add(path)
        return "file"
    kind, target, links = tree.resolve(path)
    if target == path and not links:
        return kind
    return "\0".join((kind, target, *links))


def _content(tree: Tree, path: str) -> str | None:
    if tree.resolve(path) != Resolved("file", path):
        return None
    if tree.is_filtered(path):
        return "filtered"
    return tree.oid(path)


def _matches(tree: Tree, pattern: str) -> str:
    from nomad_ci.core.digests import digest  # it loads OpenSSL, which most hooks do without

    return digest(tree.glob(pattern))


_QUESTIONS: dict[str, Callable[[Tree, str], Any]] = {
    "resolve": _resolution,
    "glob": _matches,
    "content": _content,
}


def still_hold(tree: Tree, observations: list[Observation]) -> bool:
    try:
        for question, subject, answer in observations:
            if _QUESTIONS[question](tree, subject) != answer:
                return False
    except (Failure, globs.GlobError):
        return False
    return True


class ObservedTree:
    """A tree that notes each question put to it, with the answer."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._answers: dict[tuple[str, str], Any] = {}
        self._matches: dict[str, dict[str, Resolved]] = {}

    @property
    def observations(self) -> list[Observation]:
        return [(*asked, answer) for asked, answer in self._answers.items()]

    @property
    def tree(self) -> Tree:
        return self._tree

    def include(self, observations: list[Observation]) -> None:
        """Notes what was asked of the same tree for work that this analysis builds on."""
        for question, subject, answer in observations:
            self._answers.setdefault((question, subject), answer)

    def _note(self, question: str, subject: str) -> None:
        if (question, subject) not in self._answers:
            self._answers[question, subject] = _QUESTIONS[question](self._tree, subject)

    def resolve(self, path: str) -> Resolved:
        self._note("resolve", path)
        return self._tree.resolve(path)

    def glob(self, pattern: str) -> dict[str, Resolved]:
        if pattern not in self._matches:
            self._note("glob", pattern)
            self._matches[pattern] = self._tree.glob(pattern)
        return self._matches[pattern]

    def read(self, path: str) -> bytes | None:
        """A file's content. None behind a git filter: the lock must be the same with and without the key."""
        self._note("content", path)
        if self._tree.is_filtered(path):
            return None
        return self._tree.read(path)
