"""The one loop. Every change goes through it: of a job or a resource, in a plan, a deploy or a rollback."""

import threading
from collections.abc import Callable
from typing import Any, Protocol

from nomad_ci.core import order
from nomad_ci.core.address import Address
from nomad_ci.core.results import FAILURES
from nomad_ci.ledger.entry import Entries
from nomad_ci.plan import blockers
from nomad_ci.plan.jobs.removals import StopGate
from nomad_ci.plan.model import Blocker, Change, Outcome, Plan
from nomad_ci.plan.run import Run


class Executor(Protocol):
    """What deals with each change: a plan predicts it, and a deploy applies it."""

    @property
    def entries(self) -> Entries:
        """The ledger's jobs, as they stand by now."""

    def carry_out(self, planned: Change[Any], blocker: Blocker | None) -> tuple[Change[Any], Outcome]:
        """The change as it was last decided, and how it ended."""

    def would_go_ahead(self, planned: Change[Any]) -> bool: ...


def reconcile(
    run: Run,
    plan: Plan,
    executor: Executor,
    on_outcome: Callable[[Change[Any], Outcome], None],
    *,
    workers: int,
    fail_fast: bool = False,
    halt: threading.Event | None = None,
) -> None:
    """Carries out a plan's changes, each after those that it depends on, and then its removals."""
    blocker_for_dependents: dict[Address, Blocker | None] = {}
    removals = {change.address: change for change in plan.removals}
    succeeded: set[Address] = set()
    failed: list[str] = []
    stopped: set[Address] = set()
    making_way = threading.Lock()  # two jobs may need the ports of one

    def fail_fast_blocker() -> Blocker | None:
        return Blocker("fail_fast", (failed[0],)) if fail_fast and failed else None

    def carry_out(planned: Change[Any], blocker: Blocker | None = None) -> Blocker | None:
        """Returns what it puts in the way of those that depend on it."""
        change, outcome = executor.carry_out(planned, blocker or fail_fast_blocker())
        if outcome.result in FAILURES:
            failed.append(change.name)
        elif outcome.result == "stopped":
            stopped.add(change.address)
        elif _leaves_it_up(change, outcome):
            succeeded.add(change.address)
        on_outcome(change, outcome)
        return blockers.left_by(change, outcome, executor.entries.get(change.address))

    def free_its_ports(change: Change[Any]) -> Blocker | None:
        """Stops the jobs that hold them, unless this one would then be held. Returns those that are still there."""
        holders = plan.port_holders.get(change.address, ())
        if not holders or fail_fast_blocker() or not executor.would_go_ahead(change):
            return None
        with making_way:
            for holder in holders:
                if stop := removals.pop(holder, None):
                    carry_out(stop)
        still_there = tuple(holder.id for holder in holders if holder not in stopped)
        return Blocker("port_not_freed", still_there) if still_there else None

    def visit(node: Address) -> None:
        inherited = blockers.worst([blocker_for_dependents[other] for other in plan.prerequisites[node]])
        own = plan.blockers.get(node)
        if change := plan.changes.get(node):
            blocker = inherited or own or free_its_ports(change)
            own = carry_out(change, blocker)
        if inherited and (inherited.is_failure or inherited.refused_values):
            blocker_for_dependents[node] = inherited
        else:
            blocker_for_dependents[node] = own or inherited

    # 1. What HEAD has. One that does not succeed keeps those after it from being submitted.
    order.in_order(visit, plan.prerequisites, plan.changes, workers, halt)

    # 2. The jobs that it no longer has, now that their replacements are up.
    gate = StopGate(run, plan.inventory, executor.entries, succeeded)
    jobs = [gate.pass_through(change) for change in removals.values() if not change.address.is_resource]
    order.side_by_side(carry_out, jobs, workers, halt)

    # 3. The resources that it no longer has, which those jobs may have used.
    for change in removals.values():
        if change.address.is_resource:
            carry_out(change)


def _leaves_it_up(change: Change[Any], outcome: Outcome) -> bool:
    if change.action == "nothing" and change.entry and change.entry.state == "dormant":
        return False
    return outcome.result in ("deployed", "unchanged", "adopted")
