"""The jobs that someone names in order to act on what is deployed. They need not be readable, or at HEAD at all."""

from collections.abc import Iterable
from dataclasses import dataclass

from nomad_ci.address import Address
from nomad_ci.hints import Commands
from nomad_ci.ledger.holds import HoldList
from nomad_ci.plan.inventory import Entries, Inventory


@dataclass(frozen=True)
class Subject:
    """A job by its address. `source` is its jobspec at HEAD, if it has one: text that is known to be public."""

    address: Address
    jobspec: str
    commands: Commands
    source: bytes = b""


def known_jobs(inventory: Inventory, entries: Entries, holds: HoldList) -> dict[Address, str]:
    """The jobspec of each. The ledger outranks HEAD, since this run may lack the NOMAD_NAMESPACE that deploys have."""
    jobs = {pause.address: pause.jobspec for pause in holds.pauses if pause.address}
    jobs |= {address: entry.jobspec for address, entry in entries.items()}
    deployed = {(address.id, jobspec) for address, jobspec in jobs.items()}
    for address, target in inventory.targets.items():
        if address in jobs or (address.id, target.jobspec) not in deployed:
            jobs[address] = target.jobspec
    return jobs


def subjects_of(inventory: Inventory, jobs: Iterable[tuple[Address, str]]) -> list[Subject]:
    subjects = []
    for address, jobspec in jobs:
        target = inventory.by_jobspec.get(jobspec)
        if target and target.address.id == address.id:
            source = target.snapshot.tree.read(target.job.spec_file)
            subjects.append(Subject(address, jobspec, inventory.commands(target), source))
        else:
            subjects.append(Subject(address, jobspec, inventory.commands()._replace(job=address.id)))
    return subjects
