"""The jobs that someone names in order to act on what is deployed. They need not be readable, or at HEAD at all."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from nomad_ci.address import Address, key_of
from nomad_ci.hints import Commands
from nomad_ci.ledger.holds import HoldList
from nomad_ci.plan.inventory import Entries, Inventory
from nomad_ci.plan.resources.targets import ResourceTargets
from nomad_ci.render.target import Target


class Definition(NamedTuple):
    """Where in the repository a job is, or was, defined."""

    jobspec: str
    instance: str = ""

    @property
    def key(self) -> str:
        return key_of(self.jobspec, self.instance)


@dataclass(frozen=True)
class Subject:
    """A job by its address. `target` is the job as HEAD has it, if HEAD does."""

    address: Address
    definition: Definition
    commands: Commands
    target: Target | None = field(default=None, compare=False)

    @property
    def source(self) -> bytes:
        """Its jobspec: text that is known to be public."""
        return self.target.snapshot.tree.read(self.target.job.spec_file) if self.target else b""


def known_jobs(inventory: Inventory, entries: Entries, holds: HoldList) -> dict[Address, Definition]:
    """The ledger outranks HEAD, since this run may lack the NOMAD_NAMESPACE that deploys have."""
    jobs = {pause.address: Definition(pause.jobspec) for pause in holds.pauses if pause.address}
    jobs = {address: definition for address, definition in jobs.items() if not address.is_resource}
    jobs |= {address: Definition(entry.jobspec, entry.instance) for address, entry in entries.items()}
    deployed = {(address.id, definition.key) for address, definition in jobs.items()}
    for address, target in inventory.targets.items():
        if address in jobs or (address.id, target.key) not in deployed:
            jobs[address] = Definition(target.jobspec, target.job.instance)
    return jobs


def known_resources(targets: ResourceTargets, entries: Entries, holds: HoldList) -> dict[Address, Definition]:
    paused = {pause.address: pause.jobspec for pause in holds.pauses if pause.address and pause.address.is_resource}
    paths = paused | {address: entry.jobspec for address, entry in entries.items()}
    paths |= {target.address: target.path for target in targets.values() if target.path not in paths.values()}
    return {address: Definition(path) for address, path in paths.items()}


def subjects_of(inventory: Inventory, jobs: Iterable[tuple[Address, Definition]]) -> list[Subject]:
    subjects = []
    for address, definition in jobs:
        target = inventory.by_key.get(definition.key)
        if target and target.address.id == address.id:
            subjects.append(Subject(address, definition, inventory.commands(target), target))
        else:
            subjects.append(Subject(address, definition, inventory.commands()._replace(job=address.id)))
    return subjects
