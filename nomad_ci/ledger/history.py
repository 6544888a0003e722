"""Each job's recent attempts, in a Variable of its own. A deploy decides nothing by them, and never fails for them."""

import contextlib
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from nomad_ci.core.address import Address
from nomad_ci.core.digests import digest
from nomad_ci.core.limits import VARIABLE_BYTES
from nomad_ci.core.problems import Failure, Problem, failure, warning
from nomad_ci.ledger import format_2
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.event import Event, event_of
from nomad_ci.ledger.owner import Owner
from nomad_ci.ledger.packing import packed, unpacked
from nomad_ci.nomad.api import Place
from nomad_ci.nomad.cluster import Cluster, Conflict, Variable

FORMAT = 2
MOST_EVENTS = 25
_TRIES = 5  # a rollback may write beside a deploy
_MOST_HEALTHY_EXTRA = 3  # kept beyond those, so that a run of failures leaves a way back


class History:
    """The histories of one environment's jobs."""

    def __init__(self, cluster: Cluster, place: Place, owner: Owner) -> None:
        self._cluster, self._place, self._owner = cluster, place, owner

    def of(self, address: Address, entry: Entry | None) -> list[Event]:
        """Newest first."""
        return _with_deployed(self._events(address, self._cluster.variable(self._place, self._path(address))), entry)

    def note(self, entry: Entry, event: Event) -> list[Problem]:
        """`entry` is the job's before this outcome. Returns a warning if the event could not be written."""
        try:
            for tried in range(_TRIES):
                is_likely_new = not tried and not entry.deployed
                stored = None if is_likely_new else self._cluster.variable(self._place, self._path(entry.address))
                with contextlib.suppress(Conflict):
                    self._write(entry, event, stored)
                    return []
        except Failure as error:
            return [_not_written(error.problems[0].message)]
        return [_not_written("something else kept writing it at the same time")]

    def copy_from(self, other: "History", address: Address) -> None:
        """Takes over a job's history from another environment's, unless it has one here."""
        with contextlib.suppress(Conflict, Failure):
            if events := other.of(address, None):
                self._cluster.put_variable(self._place, self._path(address), _items(address, events), 0)

    def write_back(self, address: Address) -> None:
        """Stores a history as it reads now, if that is not how it is stored."""
        with contextlib.suppress(Conflict, Failure):
            stored = self._cluster.variable(self._place, self._path(address))
            items = _items(address, self._events(address, stored))
            if stored and stored.items != items:
                self._cluster.put_variable(self._place, self._path(address), items, stored.index)

    def _write(self, entry: Entry, event: Event, stored: Variable | None) -> None:
        events = _bounded(_with_event(_with_deployed(self._events(entry.address, stored), entry), event))
        index = stored.index if stored else 0
        self._cluster.put_variable(self._place, self._path(entry.address), _items(entry.address, events), index)

    def _events(self, address: Address, stored: Variable | None) -> list[Event]:
        if not stored:
            return []
        try:
            if int(stored.items["format"]) > FORMAT:
                message = (
                    f"the history of `{address.id}` has format {stored.items['format']}, which is newer than {FORMAT}"
                )
                raise failure("newer-format", message, "Upgrade nomad-ci.")
            data = msgspec.json.decode(unpacked(stored.items["events"]))
            return format_2.read_events(data) if stored.items["format"] == "1" else msgspec.convert(data, list[Event])
        except (KeyError, ValueError):
            message = f"the variable {self._path(address)}, the history of `{address.id}`, cannot be read"
            raise failure("damaged-ledger", message, "Restore it, or purge it to start that history afresh.") from None

    def _path(self, address: Address) -> str:
        return f"nomad-ci/history/{self._owner.name}/{digest(address, 16)}"


def _items(address: Address, events: list[Event]) -> dict[str, str]:
    return {"format": str(FORMAT), "job": address.id, "events": _as_text(events)}


def _as_text(events: list[Event]) -> str:
    return packed(msgspec.json.encode(events).decode())


def _not_written(why: str) -> Problem:
    return warning("history", f"this was not added to the job's history: {why}", "The deploy itself is not affected.")


def _with_deployed(events: list[Event], entry: Entry | None) -> list[Event]:
    """What was adopted, or deployed before there was a history, is known from the ledger."""
    if not entry or not entry.deployed or not entry.deployed.registration or entry.state == "dormant":
        return events
    known = event_of(entry.deployed, "adopted", None)
    if any(event.index >= known.index and event.is_healthy for event in events):
        return events
    later = [event for event in events if event.index > known.index]
    return [*later, known, *(event for event in events if event.index < known.index)]


def _with_event(events: list[Event], event: Event) -> list[Event]:
    """An attempt that is taken up again keeps its place, and whoever began it."""
    for position, earlier in enumerate(events):
        if earlier.is_same_attempt(event) and (position == 0 or event.result == "failed") and event.result != "stopped":
            ended = replace(earlier, result=event.result, is_unproven=event.is_unproven)
            return [*events[:position], ended, *events[position + 1 :]]
    return [event, *events]


def _bounded(events: Iterable[Event]) -> list[Event]:
    listed = list(events)
    recent, older = listed[:MOST_EVENTS], listed[MOST_EVENTS:]
    lacking = _MOST_HEALTHY_EXTRA - sum(event.is_healthy for event in recent)
    kept = recent + [event for event in older if event.is_healthy][: max(lacking, 0)]
    while len(kept) > 1 and len(_as_text(kept).encode()) > VARIABLE_BYTES:  # long --var values
        kept.pop()
    return kept
