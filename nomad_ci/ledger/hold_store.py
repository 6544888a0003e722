"""Holds share one Variable outside the ledger, so that they can be set and lifted without waiting for its lease."""

import time
from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import replace

from nomad_ci.core.address import Address
from nomad_ci.core.limits import VARIABLE_BYTES
from nomad_ci.core.problems import Failure, failure
from nomad_ci.ledger import format_2
from nomad_ci.ledger.history import History
from nomad_ci.ledger.holds import HoldList, Pin
from nomad_ci.ledger.owner import Owner
from nomad_ci.ledger.packing import packed, unpacked
from nomad_ci.nomad.api import Place
from nomad_ci.nomad.cluster import Cluster, Conflict

FORMAT = 2

_TRIES = 20


class Holds:
    """The list of holds in the cluster. `current` is as it was last read."""

    def __init__(self, cluster: Cluster, place: Place, owner: Owner, history: History) -> None:
        self._history = history
        self._cluster, self._place, self._path = cluster, place, owner.holds_path
        self._keys: Mapping[Address, str] = {}
        self._is_outdated = False
        self.current = HoldList()

    def load(self) -> HoldList:
        stored, _ = self._read()
        self.current = stored.following(self._keys)
        return self.current

    def follow(self, keys: Mapping[Address, str]) -> None:
        """Has each pause go by the key that its job has now, from here on."""
        self._keys, before = keys, self.current
        self.current = before.following(keys)
        self._is_outdated |= self.current != before

    def write_back(self) -> None:
        """Stores the list as it reads now, if that is not how it is stored."""
        if self._is_outdated:
            self.change(lambda holds: holds)

    def change(self, edit: Callable[[HoldList], HoldList]) -> None:
        """A compare-and-set, made again if someone else got there first."""
        for _ in range(_TRIES):
            before, index = self._read()
            after = edit(before.following(self._keys))
            try:
                if after != before or self._is_outdated:
                    self._cluster.put_variable(self._place, self._path, _items(after), index)
            except Conflict:
                time.sleep(0.05)
                continue
            self.current, self._is_outdated = after, False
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
            data = msgspec.json.decode(unpacked(stored.items["holds"]))
            if stored.items["format"] != "1":
                return msgspec.convert(data, HoldList), stored.index
            self._is_outdated = True
            holds = format_2.read_holds(data)
            return replace(holds, pins=tuple(map(self._with_values, holds.pins))), stored.index
        except (KeyError, ValueError):
            message = f"the variable {self._path}, the list of pauses and rollbacks, cannot be read"
            raise failure("damaged-ledger", message, "Restore it, or purge it to lift them all.") from None

    def _with_values(self, pin: Pin) -> Pin:
        try:
            return format_2.with_values(pin, self._history.of(pin.address, None))
        except Failure:  # it holds without them
            return pin


def _items(holds: HoldList) -> dict[str, str]:
    text = packed(msgspec.json.encode(holds).decode())
    if len(text.encode()) > VARIABLE_BYTES:
        message = f"{len(holds.pauses):,} pauses and {len(holds.pins):,} rollbacks are more than one Variable can hold"
        raise failure("limit", message, "Resume some jobs first. To hold very many, pause the whole environment.")
    return {"format": str(FORMAT), "holds": text}
