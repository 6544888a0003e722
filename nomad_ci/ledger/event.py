"""One line of a job's history."""

import time
from collections.abc import Mapping

from msgspec.structs import replace

from nomad_ci.core.results import Result
from nomad_ci.ledger.entry import Record, Release, Stored
from nomad_ci.ledger.owner import Actor
from nomad_ci.ledger.supplied import without_secrets


class Event(Stored, frozen=True):
    """One attempt, as it last stood."""

    time: int
    result: Result
    commit: str = ""
    actor: str = ""
    run_url: str = ""
    vars: Mapping[str, str] = {}
    version: int | None = None  # None if it never reached Nomad

    # For going back to it.
    index: int = 0
    origin_index: int = 0  # for a rollback, that of the version which it brought back
    child: str = ""
    fingerprint: str = ""
    spec: str = ""
    secrets: str = ""
    is_unproven: bool = False

    @property
    def release(self) -> Release:
        return Release(self.commit, self.vars)

    @property
    def is_healthy(self) -> bool:
        return self.result in ("deployed", "adopted") and self.index > 0

    def without_secrets(self) -> "Event":
        return replace(self, vars=without_secrets(self.vars))

    def is_same_attempt(self, other: "Event") -> bool:
        return self.index > 0 and (self.index, self.child) == (other.index, other.child)


def event_of(record: Record, result: Result, actor: Actor | None) -> Event:
    """Without an actor, it is one that happened before the history began."""
    registration = record.registration
    event = Event(
        registration.time if registration else 0,
        result,
        record.commit,
        vars=record.vars,
        origin_index=record.origin_index,
        child=record.child,
        fingerprint="" if record.differed_at_adoption else record.fingerprint,
        spec=record.spec.portable if record.spec else "",
        secrets=record.secrets,
        is_unproven=record.is_unproven,
    )
    if registration:
        event = replace(event, version=registration.version, index=registration.index)
    if actor:
        event = replace(event, time=int(time.time()), actor=actor.name, run_url=actor.run_url)
    return event
