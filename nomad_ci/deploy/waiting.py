"""A job's new --var values, from when a deploy is given them until they are sent or refused.

They are recorded before any job is touched. Otherwise a run that dies after a migration would leave the service behind.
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
            entries.append(_with_values(world, change))
    world.ledger.record(*entries)


def keep(world: ClusterWorld, change: Change[Any]) -> None:
    """Has the values wait with a change that is held."""
    if not change.has_new_values:
        return
    entry = _with_values(world, change)
    if entry != world.entries.get(change.address):
        world.ledger.record(entry)


def take_back(world: ClusterWorld, planned: Change[Any], problems: tuple[Problem, ...]) -> None:
    """Leaves the entry as this run found it, if the problems are a refusal of the change."""
    entry = world.entries.get(planned.address)
    if not planned.has_new_values or not entry or any(problem.code in _NOT_REFUSALS for problem in problems):
        return
    before = planned.entry.waiting if planned.entry else None
    was_sent = entry.latest.registration != (planned.entry.latest.registration if planned.entry else None)
    if entry.waiting == before or entry.is_in_doubt or was_sent:
        return
    if not planned.entry and entry.state == "pending":
        world.ledger.forget(planned.address)
    else:
        world.ledger.record(replace(entry, waiting=before))


def _with_values(world: ClusterWorld, change: Change[Any]) -> Entry:
    target = change.job
    entry = world.entries.get(change.address) or with_settings(None, target, world.run)
    if entry.is_known and entry.standing.vars == target.values:
        return replace(entry, waiting=None)
    return replace(entry, waiting=Release(target.release.commit, target.values))
