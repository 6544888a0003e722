"""Each job's recent attempts, and the recent pauses, each in a Variable. No run fails for want of writing them."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from nomad_ci.core.address import Address
from nomad_ci.core.digests import digest
from nomad_ci.core.limits import VARIABLE_BYTES
from nomad_ci.core.problems import Failure, Problem, failure, warning
from nomad_ci.ledger import format_2
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.event import Event, HoldEvent, event_of
from nomad_ci.ledger.holds import HoldList
from nomad_ci.ledger.owner import Owner
from nomad_ci.ledger.packing import packed, unpacked
from nomad_ci.nomad.api import Place
from nomad_ci.nomad.cluster import Cluster, Conflict, Variable

AnyEvent = TypeVar("AnyEvent", Event, HoldEvent)

FORMAT = 2
MOST_EVENTS = 25
MOST_HOLD_EVENTS = 100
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

    def of_former_jobs(self, present: Iterable[Address]) -> list[tuple[str, list[Event]]]:
        """The ID and the history of each job that has one, and is not among these."""
        known = {*map(self._path, present), self._holds_path}
        found = []
        for path in self._cluster.variable_paths(self._place, f"{self._owner.history_folder}/"):
            stored = None if path in known else self._cluster.variable(self._place, path)
            if stored:
                job_id = stored.items.get("job", "")
                found.append((job_id, _read(job_id, path, stored)))
        return found

    def of_holds(self, holds: HoldList) -> list[HoldEvent]:
        """The pauses and resumes, newest first. A pause that is in force shows even if nobody noted it."""
        return _with_pauses(self._hold_events(self._cluster.variable(self._place, self._holds_path)), holds)

    def note_hold(self, event: HoldEvent, before: HoldList) -> list[Problem]:
        try:
            for _ in range(_TRIES):
                stored = self._cluster.variable(self._place, self._holds_path)
                events = [event, *_with_pauses(self._hold_events(stored), before)][:MOST_HOLD_EVENTS]
                items = {"format": str(FORMAT), "events": _as_text(_within_a_variable(events))}
                with contextlib.suppress(Conflict):
                    self._cluster.put_variable(self._place, self._holds_path, items, stored.index if stored else 0)
                    return []
        except Failure as error:
            return [_not_written(error.problems[0].message)]
        return [_not_written("something else kept writing it at the same time")]

    def _hold_events(self, stored: Variable | None) -> list[HoldEvent]:
        if not stored:
            return []
        with _reading("pauses", self._holds_path, stored):
            return msgspec.json.decode(unpacked(stored.items["events"]), type=list[HoldEvent])

    @property
    def _holds_path(self) -> str:
        return f"{self._owner.history_folder}/holds"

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
        return _read(address.id, self._path(address), stored) if stored else []

    def _path(self, address: Address) -> str:
        return f"{self._owner.history_folder}/{digest(address, 16)}"


def _read(job_id: str, path: str, stored: Variable) -> list[Event]:
    with _reading(f"`{job_id}`", path, stored):
        data = msgspec.json.decode(unpacked(stored.items["events"]))
        return format_2.read_events(data) if stored.items["format"] == "1" else msgspec.convert(data, list[Event])


@contextlib.contextmanager
def _reading(subject: str, path: str, stored: Variable) -> Iterator[None]:
    try:
        if int(stored.items["format"]) > FORMAT:
            message = f"the history of {subject} has format {stored.items['format']}, which is newer than {FORMAT}"
            raise failure("newer-format", message, "Upgrade nomad-ci.")
        yield
    except (KeyError, ValueError):
        message = f"the variable {path}, the history of {subject}, cannot be read"
        raise failure("damaged-ledger", message, "Restore it, or purge it to start that history afresh.") from None


def _with_pauses(events: list[HoldEvent], holds: HoldList) -> list[HoldEvent]:
    noted = {(event.time, event.actor) for event in events if event.action == "paused"}
    for pause in holds.pauses:
        if (pause.time, pause.actor) not in noted:
            jobs = (pause.address.name,) if pause.address else ()
            events = [*events, HoldEvent(pause.time, "paused", pause.actor, jobs, pause.reason)]
    return sorted(events, key=lambda event: -event.time)


def _items(address: Address, events: list[Event]) -> dict[str, str]:
    return {"format": str(FORMAT), "job": address.id, "events": _as_text(events)}


def _as_text(events: Sequence[Event | HoldEvent]) -> str:
    return packed(msgspec.json.encode(events).decode())


def _not_written(why: str) -> Problem:
    return warning("history", f"this was not added to the history: {why}", "The change itself is not affected.")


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
            cause = "" if event.is_healthy else event.cause or earlier.cause
            ended = replace(earlier, result=event.result, is_unproven=event.is_unproven, cause=cause)
            return [*events[:position], ended, *events[position + 1 :]]
    return [event, *events]


def _bounded(events: Iterable[Event]) -> list[Event]:
    listed = list(events)
    recent, older = listed[:MOST_EVENTS], listed[MOST_EVENTS:]
    lacking = _MOST_HEALTHY_EXTRA - sum(event.is_healthy for event in recent)
    return _within_a_variable(recent + [event for event in older if event.is_healthy][: max(lacking, 0)])


def _within_a_variable(events: list[AnyEvent]) -> list[AnyEvent]:
    """Long values and reasons leave room for fewer."""
    while len(events) > 1 and len(_as_text(events).encode()) > VARIABLE_BYTES:
        events = events[:-1]
    return events
