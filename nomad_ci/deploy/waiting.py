"""A job's new --var values, from when a deploy is given them until they are sent or refused.

They are recorded before any job is touched. Otherwise a run that dies after a migration would leave the service behind.
While a job is being renamed they wait under each of its IDs, since git may go on with either.
"""

from typing import Any

from msgspec.structs import replace

from nomad_ci.core.problems import Problem
from nomad_ci.ledger.entry import Entry, Release
from nomad_ci.plan.jobs.settings import with_settings
from nomad_ci.plan.model import Change, Plan
from nomad_ci.plan.review import Review
from nomad_ci.plan.world import ClusterWorld

_NOT_REFUSALS = ("unreachable", "timed-out", "lease")


def record_all(world: ClusterWorld, plan: Plan, review: Review | None) -> None:
    entries = []
    for change in plan.changes.values():
        if not change.has_new_values:
            continue
        checked = review.checked(world, change) if review and review.is_binding else change
        if checked.action == "submit" or checked.decision.keeps_values:
            entries += _with_values(world, plan, change)
    world.ledger.record(*entries)


def keep(world: ClusterWorld, plan: Plan, change: Change[Any]) -> None:
    """Has the values wait with a change that is held."""
    if not change.has_new_values:
        return
    entries = _with_values(world, plan, change)
    world.ledger.record(*(entry for entry in entries if entry != world.entries.get(entry.address)))


def clear_other_ids(world: ClusterWorld, plan: Plan, change: Change[Any]) -> None:
    """For when the job's values wait no longer."""
    others = _under_other_ids(world, plan, change)
    world.ledger.record(*(replace(entry, waiting=None) for entry in others if entry.waiting))


def take_back(world: ClusterWorld, plan: Plan, planned: Change[Any], problems: tuple[Problem, ...]) -> None:
    """Leaves the entry as this run found it, if the problems are a refusal of the change."""
    entry = world.entries.get(planned.address)
    if not planned.has_new_values or not entry or any(problem.code in _NOT_REFUSALS for problem in problems):
        return
    before = planned.entry.waiting if planned.entry else None
    was_sent = entry.latest.registration != (planned.entry.latest.registration if planned.entry else None)
    if entry.is_in_doubt or was_sent:
        return
    for other in _under_other_ids(world, plan, planned):
        if other.waiting != plan.entries[other.address].waiting:
            world.ledger.record(replace(other, waiting=plan.entries[other.address].waiting))
    if entry.waiting == before:
        return
    if not planned.entry and entry.state == "pending":
        world.ledger.forget(planned.address)
    else:
        world.ledger.record(replace(entry, waiting=before))


def _with_values(world: ClusterWorld, plan: Plan, change: Change[Any]) -> list[Entry]:
    target = change.job
    entry = world.entries.get(change.address) or with_settings(None, target, world.run)
    others = _under_other_ids(world, plan, change)
    if entry.is_known and entry.standing.vars == target.values and not others:
        return [replace(entry, waiting=None)]
    return [replace(each, waiting=Release(target.release.commit, target.values)) for each in (entry, *others)]


def _under_other_ids(world: ClusterWorld, plan: Plan, change: Change[Any]) -> list[Entry]:
    others = [address for address in plan.left_behind.get(change.target.key, ()) if address != change.address]
    return [world.entries[address] for address in others if address in world.entries]
