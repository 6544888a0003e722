"""One line of a history."""

import time
from collections.abc import Mapping
from typing import Literal

from msgspec.structs import replace

from nomad_ci.core.results import Result
from nomad_ci.ledger.digests import unscaled
from nomad_ci.ledger.entry import Record, Release, Stored
from nomad_ci.ledger.owner import Actor
from nomad_ci.secrecy import is_secret_variable


class Event(Stored, frozen=True):
    """One attempt, as it last stood."""

    time: int
    result: Result
    release: Release = Release()
    actor: str = ""
    run_url: str = ""
    version: int | None = None  # None if it never reached Nomad

    # For going back to it.
    index: int = 0
    origin_index: int = 0  # for a rollback, that of the version which it brought back
    child: str = ""
    fingerprint: str = ""
    spec: str = ""
    secrets: str = ""
    is_unproven: bool = False
    settings: str = ""  # a digest of the version apart from its counts, which finds a scaled copy of it
    kept_vars: Mapping[str, str] = {}  # the job's public --var values that the release's commit does not declare

    reason: str = ""  # that a person gave for a rollback
    cause: str = ""  # of a failure, with no secret in it

    @property
    def commit(self) -> str:
        return self.release.commit

    @property
    def origin(self) -> int:
        """The index of the version that it is, or that it brought back."""
        return self.origin_index or self.index

    @property
    def is_healthy(self) -> bool:
        return self.result in ("deployed", "adopted") and self.index > 0

    def is_same_attempt(self, other: "Event") -> bool:
        return self.index > 0 and (self.index, self.child) == (other.index, other.child)


class HoldEvent(Stored, frozen=True):
    """One pause or resume. Without `jobs` it is of the whole environment."""

    time: int
    action: Literal["paused", "resumed"]
    actor: str
    jobs: tuple[str, ...] = ()
    reason: str = ""
    run_url: str = ""


def event_of(record: Record, result: Result, actor: Actor | None) -> Event:
    """Without an actor, it is one that happened before the history began."""
    registration = record.registration
    event = Event(
        registration.time if registration else 0,
        result,
        record.release,
        origin_index=record.origin_index,
        child=record.child,
        fingerprint="" if record.differed_at_adoption else record.fingerprint,
        spec=record.spec.portable if record.spec else "",
        secrets=record.secrets,
        is_unproven=record.is_unproven,
        kept_vars={name: text for name, text in record.kept_vars.items() if not is_secret_variable(name, text)},
    )
    if registration:
        event = replace(event, version=registration.version, index=registration.index, settings=unscaled(registration))
    if actor:
        event = replace(event, time=int(time.time()), actor=actor.name, run_url=actor.run_url)
    return event
