"""Applying the change of a job that HEAD no longer has: stopping it, or releasing it."""

import contextlib

from nomad_ci.core.problems import failure
from nomad_ci.deploy.context import Context, JobContext
from nomad_ci.ledger import claims, transitions
from nomad_ci.ledger.entry import Entry, Record, Release
from nomad_ci.nomad.api import ClusterError
from nomad_ci.plan import holding
from nomad_ci.plan.jobs.removals import Removal
from nomad_ci.plan.model import Outcome


class StopApplier:
    """What takes one job out of the ledger, and out of the cluster too if it is to stop."""

    def __init__(self, context: Context, planned: Removal) -> None:
        self._context, self._world = context, context.world
        self._job = JobContext(context, planned, context.plan.inventory.options_of(planned.facts.entry))

    def look_again(self, planned: Removal, *, is_blocked: bool) -> Removal:
        if planned.waits:
            return planned
        change = holding.unless_paused(planned, self._job.ledger.holds.load(), self._context.plan.inventory)
        return change if change.waits else self._context.observer.with_claim(change)

    def apply(self, change: Removal) -> Outcome:
        """The entry goes last, so a stop that fails is tried again by the next run."""
        if change.waits:
            return Outcome.of_waiting(change)
        ledger, entry, claim, stops = self._job.ledger, change.facts.entry, change.claim, change.action == "stop"
        problems = []
        if stops:
            self._stop(change)
            problems = self._job.note_in_history(entry, "stopped", Record(Release(self._world.run.origin.commit)))
            with contextlib.suppress(ClusterError):  # the stop stands without their names
                problems += self._world.running_children(entry)
        is_remembered = not stops and _is_worth_remembering(entry)
        our_claim = claim if claim and claim.owner == ledger.owner else None
        # The entry says that we are letting go before the claim does, so that a job which comes back is claimed again.
        if is_remembered:
            ledger.record(transitions.released(entry))
        elif our_claim and not stops:
            ledger.record(transitions.stopping(entry))
        if our_claim:
            claims.give_up(ledger.cluster, our_claim)
        if ledger.holds.current.pin_of(change.address):
            ledger.holds.change(lambda holds: holds.without_pin(change.address))
        if not is_remembered:
            ledger.forget(change.address)
        return Outcome("stopped" if stops else "released", problems=tuple(problems))

    def finish(self, outcome: Outcome) -> Outcome:
        return self._job.finish(outcome)

    def _stop(self, change: Removal) -> None:
        job = self._job
        live = job.cluster.job(job.address)
        if not live:
            return
        message = f"the job is still busy after {job.options.timeout}"
        too_slow = failure("timed-out", message, "The next deploy tries again.")
        if not live.is_stopped:
            if live.shape.is_one_shot and not job.watch.until_idle():
                raise too_slow
            job.ledger.record(transitions.stopping(change.facts.entry))
            job.cluster.stop(job.address)
        if change.decision.purges:
            # Purging a job that the scheduler is still working on can crash a 1.11 server.
            if not job.watch.until_scheduled():
                raise too_slow
            job.cluster.stop(job.address, purge=True)


def _is_worth_remembering(entry: Entry) -> bool:
    return entry.state == "deployed" and (entry.latest.is_one_shot or bool(entry.vars))
