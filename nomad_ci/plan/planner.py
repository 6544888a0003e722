"""Making the plan, for `plan` and `deploy` alike. It reads the world and changes nothing."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from nomad_ci.core import order
from nomad_ci.core.address import Address
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.formats import Header
from nomad_ci.plan.inventory import Inventory, take_inventory
from nomad_ci.plan.jobs import ports, removals, settings, undoing
from nomad_ci.plan.jobs.adoption import Adoption
from nomad_ci.plan.jobs.comparison import Comparison
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.jobs.observe import JobObserver
from nomad_ci.plan.model import Blocker, Change, LedgerUpdates, Plan
from nomad_ci.plan.resources import needs
from nomad_ci.plan.resources.decide import ResourceFacts
from nomad_ci.plan.resources.observe import ResourceObserver
from nomad_ci.plan.world import World

WORKERS = 6


def make_plan(world: World) -> Plan:
    """All that a run would do, from the world as it is now."""
    run = world.run
    entries = dict(world.entries)

    def take_in(updated: Iterable[Entry]) -> None:
        entries.update({entry.address: entry for entry in updated})

    # 1. The ledger as it will stand before any job is touched.
    settled = world.settled_attempts()
    take_in(settled)
    inventory = take_inventory(run.head, run.env, run.runtime, {**entries, **world.resources})
    resource_observer = ResourceObserver(world, inventory)
    resources = resource_observer.observe_all(takes_hidden_for_absent=True)  # before jobs, whose namespace may be new
    adoption = world.adoption(inventory)
    take_in(adoptee.entry for adoptee in adoption.adoptees)
    comparison = Comparison(run, inventory, entries, world.ancestry)
    new_settings = settings.changed_settings(comparison)
    take_in(new_settings)
    inherited = [change.entry for change in resources if change.entry and change.facts.is_from_the_base]
    ledger_updates = LedgerUpdates(
        settled=tuple(settled),
        adoptees=tuple(adoption.adoptees) if adoption.is_news else (),
        resources=tuple(inherited),
        header=_header(world, adoption),
        settings=tuple(new_settings),
    )

    # 2. A change for each job and resource that may need one.
    observer = JobObserver(world, comparison)
    candidates = _candidates(world, comparison)
    jobs = _observe_jobs(world, observer, comparison, candidates)
    stops = order.side_by_side(observer.observe_removal, removals.guarded(comparison))
    covered = [change for change in resources if run.covers(change.target.key)]
    changes: list[Change[Any]] = [*jobs, *stops, *covered, *resource_observer.releases()]

    # 3. What waits for what.
    blockers = _initial_blockers(comparison, candidates, resources)
    port_holders = {}
    for address, holders in ports.clashes(world, observer, jobs, stops).items():
        names = tuple(holder.name for holder in holders)
        if not run.options.allow_removals:
            blockers[address] = Blocker("port_in_use", names)
        elif any(holder.action != "stop" for holder in holders):
            blockers[address] = Blocker("port_not_freed", names)
        else:
            port_holders[address] = tuple(holder.address for holder in holders)
    by_node = {change.target.node: change for change in changes}
    prerequisites = _prerequisites(inventory, observer, jobs)
    return Plan(inventory, by_node, prerequisites, blockers, port_holders, ledger_updates, entries)


def _header(world: World, adoption: Adoption) -> Header:
    postponed = tuple(adoption.postponed)
    if world.run.named:  # the other jobs stay where they were
        return replace(world.header or Header(), unadopted=postponed)
    return Header(world.run.origin.commit, postponed, world.ancestry.going_back_from)


def _candidates(world: World, comparison: Comparison) -> set[Address]:
    """The jobs that may need something done. The others are neither rendered nor looked up."""
    candidates = comparison.worth_a_look()
    pinned = {pin.address for pin in world.holds.pins}
    for address, target in comparison.inventory.targets.items():
        if address in pinned or world.must_look_at(target):
            candidates.add(address)
    return candidates


def _observe_jobs(
    world: World, observer: JobObserver, comparison: Comparison, candidates: set[Address]
) -> list[Change[JobFacts]]:
    """The candidates' changes. They are made in order, since a job's new spec can trigger the jobs after it."""
    targets = comparison.inventory.targets
    covered = {address for address in candidates if world.run.covers(targets[address].key)}
    changes = []

    def observe(address: Address) -> None:
        if address not in covered:
            return
        change = observer.observe(observer.rendered(targets[address]))
        if change.decision.is_new_spec:
            comparison.expect(address, change.wanted.revision)
        change = change.with_warnings(*undoing.warnings(world, change, targets[address]))
        changes.append(replace(change, facts=change.facts.without_live_job()))  # a wide plan has no room for them all

    order.in_order(observe, comparison.inventory.prerequisites, covered, WORKERS)
    return changes


def _initial_blockers(
    comparison: Comparison, candidates: set[Address], resources: list[Change[ResourceFacts]]
) -> dict[Address, Blocker]:
    """The blockers for what this run cannot read or was not asked for.

    Naming a job does not let it past one that it depends on.
    """
    run, inventory = comparison.run, comparison.inventory
    blockers = {
        inventory.address_of(key): Blocker("unreadable", (job.id,)) for key, job in inventory.unreadable.items()
    }
    if run.options.force:
        return blockers
    for address in candidates:
        target = inventory.targets[address]
        if not run.covers(target.key) and comparison.is_behind(target):
            blockers[address] = Blocker("not_named", (address.id,))
    for change in resources:
        is_in_the_way = change.action == "hold" and change.decision.holds_dependents
        if not run.covers(change.target.key) and (is_in_the_way or change.action in ("submit", "fail")):
            blockers[change.target.node] = Blocker("not_named", (change.name,))
    return blockers


def _prerequisites(inventory: Inventory, observer: JobObserver, jobs: list[Change[JobFacts]]) -> needs.Graph:
    if not inventory.resources:
        return inventory.prerequisites
    changing = [inventory.targets[change.address] for change in jobs if change.action != "nothing"]
    rendered = order.side_by_side(observer.apparent_job, changing)
    by_address = {target.address: job for target, job in zip(changing, rendered, strict=True)}
    return needs.with_resources(inventory.prerequisites, by_address, inventory.resources)
