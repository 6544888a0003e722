"""Making the plan, for `plan` and `deploy` alike. It reads the world and changes nothing."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from nomad_ci.core import order
from nomad_ci.core.address import Address
from nomad_ci.core.problems import Failure
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.formats import Header
from nomad_ci.plan import releases
from nomad_ci.plan.inventory import Inventory
from nomad_ci.plan.jobs import ports, removals, settings, undoing, values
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
    world.checker.require_usable_rules()

    def take_in(updated: Iterable[Entry]) -> None:
        entries.update({entry.address: entry for entry in updated})

    # 1. The release that each job is to have. Its values come from its last attempt, so that is settled first.
    settled = {entry.address: entry for entry in world.settled_attempts()}
    take_in(settled.values())
    relieved = list(releases.without_sent_values(entries))
    take_in(relieved)
    inventory = releases.at_head(world, entries)
    inheritance = world.inherit(inventory)
    take_in(adoptee.entry for adoptee in inheritance.adoptees)
    endings = list(releases.unwatched_endings(world, inventory, entries))
    take_in(endings)
    settled |= {entry.address: entry for entry in endings if entry.address in world.entries}
    if inheritance.adoptees or endings:
        inventory = releases.at_head(world, entries)
    if run.options.vars_only:
        inventory = releases.at_served_commits(world, inventory, entries)
    releases.refuse_large_values(inventory)
    releases.refuse_partial_values(world, inventory)

    # 2. The ledger as it will stand before any job is touched.
    resource_observer = ResourceObserver(world, inventory)
    resources = resource_observer.observe_all(takes_hidden_for_absent=True)  # before jobs, whose namespace may be new
    adoptees = [replace(adoptee, entry=entries[adoptee.entry.address]) for adoptee in inheritance.adoptees]
    adoption = world.adoption(inventory, entries)
    take_in(adoptee.entry for adoptee in adoption.adoptees)
    if adoption.is_news:
        adoptees += adoption.adoptees
    comparison = Comparison(run, inventory, entries, world.ancestry)
    new_settings = settings.changed_settings(comparison)
    take_in(new_settings)
    amended = dict.fromkeys(entry.address for entry in (*relieved, *new_settings))
    ledger_updates = LedgerUpdates(
        settled=tuple(settled.values()),
        holds=inheritance.holds,
        adoptees=tuple(adoptees),
        resources=tuple(change.entry for change in resources if change.entry and change.facts.is_from_the_base),
        header=_header(world, adoption),
        settings=tuple(entries[address] for address in amended),
    )

    # 3. A change for each job and resource that may need one.
    observer = JobObserver(world, comparison)
    candidates = _candidates(world, comparison)
    jobs = _observe_jobs(world, observer, comparison, candidates)
    stops = order.side_by_side(observer.observe_removal, removals.guarded(comparison))
    covered = [change for change in resources if run.covers(change.target.key)]
    changes: list[Change[Any]] = [*jobs, *stops, *covered, *resource_observer.releases()]

    # 4. What waits for what.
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
    if world.run.options.vars_only:
        return {address for address, target in comparison.inventory.targets.items() if target.is_kept_at_its_commit}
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
        rendered = observer.rendered(targets[address])
        if world.is_for_deploy and address not in comparison.entries and not rendered.target.has_new_values:
            # Its turn takes a look in any case. Left until then, its render overlaps with other jobs' requests.
            comparison.expect(address, rendered.target.fingerprint)
            changes.append(observer.presumed_new(rendered))
            return
        change = observer.observe(rendered)
        if change.decision.is_rolled_back and world.run.options.repair:
            change = _repair_as_rolled_back(world, observer, change)
        if change.decision.is_new_spec:
            comparison.expect(address, change.wanted.revision)
        change = change.with_warnings(
            *undoing.warnings(world, change, rendered), *values.warnings(change, world.run.source)
        )
        changes.append(replace(change, facts=change.facts.without_live_job()))  # a wide plan has no room for them all

    order.in_order(observe, comparison.inventory.prerequisites, covered, WORKERS)
    return changes


def _repair_as_rolled_back(world: World, observer: JobObserver, held: Change[JobFacts]) -> Change[JobFacts]:
    """A rollback keeps git's version away, so --repair restores the release that the job went back to."""
    live_state = held.facts.live_state
    if live_state and not (live_state.is_stopped or live_state.is_drifted or live_state.is_broken):
        return held
    with contextlib.suppress(Failure):  # without that commit it stays held
        target = releases.at_served_commit(world, held.job.job, held.entry, held.commands)
        return observer.observe(observer.rendered(target)).with_warnings(*held.decision.problems)
    return held


def _initial_blockers(
    comparison: Comparison, candidates: set[Address], resources: list[Change[ResourceFacts]]
) -> dict[Address, Blocker]:
    """The blockers for what this run cannot read or was not asked for.

    Naming a job does not let it past one that it depends on.
    """
    run, inventory = comparison.run, comparison.inventory
    if run.options.vars_only:
        return {} if run.options.force else _unfinished(comparison, candidates)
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


def _unfinished(comparison: Comparison, candidates: set[Address]) -> dict[Address, Blocker]:
    """What git has waiting is no reason for new values to wait. A job that is not through with its own release is."""
    blockers = {}
    for address in comparison.inventory.targets.keys() - candidates:
        entry = comparison.entries.get(address)
        if entry and (entry.has_failed or entry.is_under_way or entry.waiting):
            blockers[address] = Blocker("not_named", (address.id,))
    return blockers


def _prerequisites(inventory: Inventory, observer: JobObserver, jobs: list[Change[JobFacts]]) -> needs.Graph:
    if not inventory.resources:
        return inventory.prerequisites
    changing = [change.job for change in jobs if change.action != "nothing"]
    rendered = order.side_by_side(observer.apparent_job, changing)
    by_address = {target.address: job for target, job in zip(changing, rendered, strict=True)}
    return needs.with_resources(inventory.prerequisites, by_address, inventory.resources)
