"""`--adopt` after a project or an environment is renamed: its jobs bring their entries and holds along."""

from typing import NamedTuple

from msgspec.structs import replace

from nomad_ci.core import order
from nomad_ci.core.address import DEFAULT_NAMESPACE, Address
from nomad_ci.ledger import claims
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.holds import HoldList, Pause
from nomad_ci.ledger.owner import Claim, Owner
from nomad_ci.ledger.store import Ledger
from nomad_ci.plan.inventory import Inventory
from nomad_ci.plan.jobs import recovery
from nomad_ci.plan.model import Adoptee
from nomad_ci.plan.run import Run


class Inheritance(NamedTuple):
    """What comes from the ledgers that had these jobs before."""

    adoptees: tuple[Adoptee, ...] = ()
    holds: HoldList = HoldList()


def find(run: Run, ledger: Ledger, inventory: Inventory) -> Inheritance:
    """Another repository's entries stay behind, since nothing here could be compared with them."""
    if not run.options.adopt:
        return Inheritance()
    adoptees, holds = [], HoldList()
    is_a_rename = not any(entry.is_known for entry in ledger.entries.values())
    for owner, theirs in _claims_by_rival(run, ledger, inventory).items():
        former = _ledger_of(owner, run, ledger)
        entries = [former.entries[claim.job] for claim in theirs if claim.job in former.entries]
        if not entries or not run.origin.has_deployed(entries):
            continue
        for claim in theirs:
            entry = former.entries.get(claim.job)
            if entry and entry.is_known:
                adoptees.append(Adoptee(_as_ours(entry, former), claim, (former.namespace, owner)))
                holds = holds.with_all(_holds_on(entry, former.holds.current, is_a_rename=is_a_rename))
    return Inheritance(tuple(adoptees), holds)


def _claims_by_rival(run: Run, ledger: Ledger, inventory: Inventory) -> dict[Owner, list[Claim]]:
    def is_wanted(address: Address) -> bool:
        return run.covers(inventory.targets[address].key) and not ledger.cluster.outage_of(address.region)

    found: dict[Owner, list[Claim]] = {}
    for claim in order.side_by_side(lambda job: claims.read(ledger.cluster, job), filter(is_wanted, inventory.targets)):
        if rival := claim.rival_of(ledger.owner):
            found.setdefault(rival, []).append(claim)
    return found


def _ledger_of(owner: Owner, run: Run, ours: Ledger) -> Ledger:
    """A claim does not say which namespace its ledger is in. The result is empty if none of the likely ones has it."""
    configs = [snapshot.config for snapshot in (run.base, run.head) if snapshot and owner.env in snapshot.config.envs]
    likely = [*(config.ledger_namespace(owner.env) for config in configs), ours.namespace, DEFAULT_NAMESPACE]
    for namespace in dict.fromkeys(likely):
        former = Ledger(ours.cluster, namespace, owner)
        former.load()
        if former.entries:
            break
    return former


def _as_ours(entry: Entry, former: Ledger) -> Entry:
    if entry.is_in_doubt:
        entry = recovery.settle(former.cluster, entry, former.entries.values())
    return replace(entry, named_at="")


def _holds_on(entry: Entry, holds: HoldList, *, is_a_rename: bool) -> HoldList:
    """A freeze stays one if the whole environment moves. Otherwise it becomes this job's own pause."""
    pauses: list[Pause] = []
    for pause in holds.pauses:
        if not pause.address and is_a_rename:
            pauses.append(pause)
        elif pause.covers(entry.address, entry.key):
            pauses.append(replace(pause, address=entry.address, jobspec=entry.key, exceptions=()))
    pin = holds.pin_of(entry.address)
    return HoldList(tuple(pauses), (pin,) if pin else ())
