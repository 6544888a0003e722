"""Pauses and rollbacks: what people have asked deploys to leave alone."""

from collections.abc import Collection, Mapping

import msgspec
from msgspec.structs import replace

from nomad_ci.core.address import Address
from nomad_ci.core.digests import digest
from nomad_ci.ledger.entry import Record, Release, SpecDigest, Stored
from nomad_ci.ledger.event import Event


class Pause(Stored, frozen=True):
    """A hold on the deploys and stops of one job, or without an address of the whole environment."""

    actor: str
    time: int
    reason: str
    address: Address | None = None
    jobspec: str = ""  # the job's key, so that a new ID does not slip past
    exceptions: tuple[Address, ...] = ()  # what a pause of the environment lets through

    def covers(self, address: Address, jobspec: str) -> bool:
        if address in self.exceptions:
            return False
        return self.address in (None, address) or self.jobspec == jobspec


class Pin(Stored, frozen=True):
    """A rollback's hold on one job, until someone changes the job. `plan/jobs/pins.py` says what counts as that."""

    address: Address
    actor: str
    time: int
    release: Release  # this and the next two are what it was rolled back from
    inputs: str
    spec: SpecDigest | None = None
    to: Event | None = None  # None where a rejected job had nothing to go back to
    fingerprint: str = ""  # set where no secret can have been the fault, so that rotating one does not end the hold
    head: str = ""  # the commit that the rollback was run from
    run_url: str = ""
    is_unfinished: bool = False  # the rollback has not reported that it succeeded
    reason: str = ""

    def covers(self, wanted: Record) -> bool:
        """Whether that is the very job that was rolled back from."""
        if self.fingerprint and wanted.fingerprint == self.fingerprint:
            return True
        return inputs_digest(wanted) == self.inputs or (wanted.spec is not None and wanted.spec.is_same(self.spec))


def inputs_digest(record: Record) -> str:
    return digest([record.fingerprint, msgspec.to_builtins(record.supplied)], 16)


class HoldList(Stored, frozen=True):
    """All of one environment's holds."""

    pauses: tuple[Pause, ...] = ()
    pins: tuple[Pin, ...] = ()

    def pause_of(self, address: Address, jobspec: str) -> Pause | None:
        """The job's own comes before the environment's."""
        covering = [pause for pause in self.pauses if pause.covers(address, jobspec)]
        return min(covering, key=lambda pause: pause.address is None, default=None)

    def pin_of(self, address: Address) -> Pin | None:
        return next((pin for pin in self.pins if pin.address == address), None)

    def with_pause(self, pause: Pause) -> "HoldList":
        return replace(self, pauses=(*(other for other in self.pauses if other.address != pause.address), pause))

    def without_pause(self, address: Address | None, jobspec: str = "") -> "HoldList":
        lifted = [pause for pause in self.pauses if pause.address == address or (jobspec and pause.jobspec == jobspec)]
        return replace(self, pauses=tuple(pause for pause in self.pauses if pause not in lifted))

    def with_pin(self, pin: Pin) -> "HoldList":
        return replace(self, pins=(*self.without_pin(pin.address).pins, pin))

    def without_pin(self, address: Address) -> "HoldList":
        return replace(self, pins=tuple(pin for pin in self.pins if pin.address != address))

    def without_spent_pin(self, pin: Pin) -> "HoldList":
        """A rollback may have put another in its place meanwhile, and that one stays."""
        return replace(self, pins=tuple(other for other in self.pins if other != pin))

    def with_pins_finished(self, addresses: Collection[Address]) -> "HoldList":
        pins = (replace(pin, is_unfinished=False) if pin.address in addresses else pin for pin in self.pins)
        return replace(self, pins=tuple(pins))

    def following(self, keys: Mapping[Address, str]) -> "HoldList":
        """The same holds, with each pause under the key that its job has now. The old one may be another job's."""
        pauses = []
        for pause in self.pauses:
            key = keys.get(pause.address) if pause.address else None
            pauses.append(replace(pause, jobspec=key) if key else pause)
        return replace(self, pauses=tuple(pauses))

    def with_all(self, other: "HoldList") -> "HoldList":
        holds = self
        for pause in other.pauses:
            holds = holds.with_pause(pause)
        for pin in other.pins:
            holds = holds.with_pin(pin)
        return holds
