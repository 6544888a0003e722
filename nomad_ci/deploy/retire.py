"""Carrying out one removal: stopping or releasing a job that HEAD no longer has."""

import contextlib

from nomad_ci.deploy.context import JobContext
from nomad_ci.ledger import claims, transitions
from nomad_ci.ledger.entry import Entry, Record
from nomad_ci.nomad.api import ClusterError
from nomad_ci.plan.model import Removal
from nomad_ci.plan.observe import Observer
from nomad_ci.problems import failure
from nomad_ci.results import Outcome
from nomad_ci.review import hazards


def retire(job: JobContext, observer: Observer, removal: Removal, commit: str) -> Outcome:
    """The entry goes last, so a stop that fails is tried again by the next run."""
    if removal.action == "hold":
        return Outcome("held")
    ledger = job.ledger
    removal, claim = observer.look_at_removal(removal)
    problems = []
    if removal.stops:
        _stop(job, removal)
        problems = job.note_in_history(removal.entry, "stopped", Record(commit))
        with contextlib.suppress(ClusterError):  # the stop stands without their names
            problems += hazards.running_children(ledger.cluster, removal.entry)
    is_remembered = not removal.stops and _is_worth_remembering(removal.entry)
    has_our_claim = claim.owner == ledger.owner
    # The entry says that we are letting go before the claim does, so that a job which comes back is claimed again.
    if is_remembered:
        ledger.record(transitions.released(removal.entry))
    elif has_our_claim and not removal.stops:
        ledger.record(transitions.stopping(removal.entry))
    if has_our_claim:
        claims.give_up(ledger.cluster, claim)
    if ledger.holds.current.pin_of(removal.address):
        ledger.holds.change(lambda holds: holds.without_pin(removal.address))
    if not is_remembered:
        ledger.forget(removal.address)
    return Outcome("stopped" if removal.stops else "released", problems=tuple(problems))


def _is_worth_remembering(entry: Entry) -> bool:
    return entry.state == "deployed" and (entry.latest.is_one_shot or bool(entry.vars))


def _stop(job: JobContext, removal: Removal) -> None:
    cluster, address, watch = job.cluster, job.address, job.watch
    live = cluster.job(address)
    if not live:
        return
    too_slow = failure(
        "timed-out", f"the job is still busy after {job.options.timeout}", "The next deploy tries again."
    )
    if not live.is_stopped:
        if live.shape.is_one_shot and not watch.until_idle():
            raise too_slow
        job.ledger.record(transitions.stopping(removal.entry))
        cluster.stop(address)
    if removal.purges:
        # Purging a job that the scheduler is still working on can crash a 1.11 server.
        if not watch.until_scheduled():
            raise too_slow
        cluster.stop(address, purge=True)
