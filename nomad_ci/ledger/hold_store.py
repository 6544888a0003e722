"""Holds share one Variable outside the ledger, so that they can be set and lifted without waiting for its lease."""

import time
from collections.abc import Callable

import msgspec

from nomad_ci.core.limits import VARIABLE_BYTES
from nomad_ci.core.problems import failure
from nomad_ci.ledger.holds import HoldList
from nomad_ci.ledger.owner import Owner
from nomad_ci.nomad.api import Place
from nomad_ci.nomad.cluster import Cluster, Conflict

FORMAT = 1

_TRIES = 20


class Holds:
    """The list of holds in the cluster. `current` is as it was last read."""

    def __init__(self, cluster: Cluster, place: Place, owner: Owner) -> None:
        self._cluster, self._place, self._path = cluster, place, f"nomad-ci/holds/{owner.name}"
        self.current = self._as_stored = HoldList()

    def load(self) -> HoldList:
        self._as_stored, _ = self._read()
        self.current = self._as_stored.without_secrets()
        return self.current

    def write_back(self) -> None:
        """Stores the list as it reads now, if that is not how it is stored."""
        if self.current != self._as_stored:
            self.change(lambda holds: holds)

    def change(self, edit: Callable[[HoldList], HoldList]) -> None:
        """A compare-and-set, made again if someone else got there first."""
        for _ in range(_TRIES):
            before, index = self._read()
            after = edit(before.without_secrets())
            try:
                if after != before:
                    self._cluster.put_variable(self._place, self._path, _items(after), index)
            except Conflict:
                time.sleep(0.05)
                continue
            self.current = self._as_stored = after
            return
        raise failure("lease", "the list of pauses kept changing", "Run it again.")

    def _read(self) -> tuple[HoldList, int]:
        stored = self._cluster.variable(self._place, self._path)
        if not stored:
            return HoldList(), 0
        try:
            if int(stored.items["format"]) > FORMAT:
                message = f"the list of pauses has format {stored.items['format']}, which is newer than {FORMAT}"
                raise failure("newer-format", message, "Upgrade nomad-ci. Nothing was changed.")
            return msgspec.json.decode(stored.items["holds"], type=HoldList), stored.index
        except (KeyError, ValueError):
            message = f"the variable {self._path}, the list of pauses and rollbacks, cannot be read"
            raise failure("damaged-ledger", message, "Restore it, or purge it to lift them all.") from None


def _items(holds: HoldList) -> dict[str, str]:
    encoded = msgspec.json.encode(holds)
    if len(encoded) > VARIABLE_BYTES:
        message = f"the list of pauses and rollbacks would have {len(encoded):,} bytes; the limit is {VARIABLE_BYTES:,}"
        raise failure("limit", message, "Pause the whole environment instead, or give a shorter reason.")
    return {"format": str(FORMAT), "holds": encoded.decode()}
