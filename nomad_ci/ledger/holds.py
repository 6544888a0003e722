"""Pauses and rollbacks: what people have asked deploys to leave alone."""

import msgspec
from msgspec.structs import replace

from nomad_ci.core.address import Address
from nomad_ci.core.digests import digest
from nomad_ci.ledger.entry import Record, SpecDigest, Stored
from nomad_ci.ledger.event import Event


class Pause(Stored, frozen=True):
    """A hold on the deploys and stops of one job, or without an address of the whole environment."""

    actor: str
    time: int
    reason: str
    address: Address | None = None
    jobspec: str = ""  # the job's key, so that a new ID does not slip past

    def covers(self, address: Address, jobspec: str) -> bool:
        return self.address in (None, address) or self.jobspec == jobspec


class Pin(Stored, frozen=True):
    """A rollback's hold on one job, for as long as git has the job as it was rolled back from."""

    address: Address
    actor: str
    time: int
    commit: str  # this and the next two are what it was rolled back from
    inputs: str
    spec: SpecDigest | None = None
    to: Event | None = None  # None where a rejected job had nothing to go back to
    fingerprint: str = ""  # set where no secret can have been the fault, so that rotating one does not end the hold

    def covers(self, wanted: Record) -> bool:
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

    def without_secrets(self) -> "HoldList":
        pins = [replace(pin, to=pin.to.without_secrets()) if pin.to else pin for pin in self.pins]
        return replace(self, pins=tuple(pins))
