"""Which repository a run is in, and whether a ledger was written from it.

A project's name finds its ledger, and two repositories can have one name. Their histories tell them apart.
"""

import threading
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.core.hints import Commands
from nomad_ci.core.problems import failure
from nomad_ci.git.repository import Repository
from nomad_ci.ledger.entry import Entry

if TYPE_CHECKING:
    from nomad_ci.ledger.store import Ledger

_MOST_LOOKED_FOR, _MOST_FETCHED = 20, 3


class Origin:
    """The commit that is being deployed, and its repository."""

    def __init__(self, repository: Repository, commit: str) -> None:
        self._repository, self.commit = repository, commit
        self._has_fetched_history = False
        self._guard = threading.Lock()

    def name_for(self, entry: Entry | None) -> str:
        """The repository as an entry is to name it: `owner/name@first commit`. A shallow clone knows only half."""
        root = self._repository.root_commit
        if entry and entry.repository and not root:
            return entry.repository
        return f"{self._repository.origin_slug}@{root}"

    def has_deployed(self, entries: Collection[Entry], *commits: str) -> bool | None:
        """Whether any of the entries, or of the commits, is from this repository.

        None if the clone is shallow, and cannot fetch the history that would tell.
        """
        records = [record for entry in entries for record in (entry.latest, entry.deployed) if record]
        recorded = [*commits, *(record.commit for record in records)]
        wanted = list(dict.fromkeys(filter(None, recorded)))[:_MOST_LOOKED_FOR]
        roots = _roots_in(entries)
        if not wanted and not roots:
            return True
        with self._guard:
            if self._has_any(wanted, roots) or any(map(self._repository.obtain, wanted[:_MOST_FETCHED])):
                return True
            self._fetch_history()
            if self._has_any(wanted, roots):
                return True
            return None if self._repository.is_shallow() else False

    def _has_any(self, commits: list[str], roots: set[str]) -> bool:
        repository = self._repository
        if any(map(repository.find_commit, commits)) or repository.root_commit in roots:
            return True
        return bool(self.commit) and not set(repository.parents(self.commit)).isdisjoint(commits)

    def _fetch_history(self) -> None:
        if not self._has_fetched_history:
            self._has_fetched_history = True
            self._repository.fetch_history(self.commit)

    def learn_root(self, entries: Collection[Entry]) -> None:
        """Deepens a shallow clone if no entry names the first commit yet. That one outlasts any force push."""
        if not _roots_in(entries) and self._repository.is_shallow():
            self._fetch_history()

    def load(self, ledger: "Ledger", commands: Commands, *, adopts: bool) -> None:
        """Reads a ledger, and refuses one that is another repository's."""
        ledger.load()
        entries = [*ledger.entries.values(), *ledger.resources.values()]
        last_commit = ledger.header.commit if ledger.header else ""
        if adopts or self.has_deployed(entries, last_commit) is not False:
            return
        message = (
            f"the ledger of `{ledger.owner.project}`, environment `{ledger.owner.env}`, belongs to a repository "
            "that shares no commit with this one"
        )
        adopt = commands.line("deploy", "--adopt")
        hint = (
            f"Nothing was changed. If that is another repository, set a `project` of this one's own in {CONFIG_FILE}. "
            f"If it is this one, fetch it; or if its whole history was rewritten, run {adopt}."
        )
        raise failure("owned-elsewhere", message, hint)


def _roots_in(entries: Iterable[Entry]) -> set[str]:
    return {entry.repository.rpartition("@")[2] for entry in entries} - {""}
