"""Stops or releases one job that HEAD no longer has."""

from dataclasses import replace

from nomad_ci.config.settings import JobOptions
from nomad_ci.deploy.apply import Context
from nomad_ci.deploy.watch import Watch
from nomad_ci.ledger import claims as ownership
from nomad_ci.nomad import specs
from nomad_ci.nomad.api import ClusterError
from nomad_ci.plan.removals import Removal
from nomad_ci.plan.survey import removal_report
from nomad_ci.problems import Failure, failure
from nomad_ci.results import JobReport, Result
from nomad_ci.review import facts


def retire(context: Context, removal: Removal, options: JobOptions, *, takes_over: bool) -> JobReport:
    ledger, address = context.ledger, removal.orphan.entry.address
    report = replace(removal_report(removal, ledger.owner.env), live=facts.gather(ledger.cluster, address, None, None))
    result: Result = "held"
    try:
        if removal.action != "hold":
            result = _remove(context, removal, options, takes_over=takes_over)
        report = replace(report, live=facts.gather(ledger.cluster, address, ledger.cluster.job(address), None))
    except Failure as error:
        if error.problems[0].code == "lease":
            raise
        if result == "held" or not isinstance(error, ClusterError):
            result, report = (
                "timed_out" if error.problems[0].code == "timed-out" else "failed",
                report.with_problems(*error.problems),
            )
    context.progress.finish(report.name, result)
    return replace(report, result=result)


def _remove(context: Context, removal: Removal, options: JobOptions, *, takes_over: bool) -> Result:
    """The entry goes last, so a stop that fails is tried again by the next run."""
    ledger, entry = context.ledger, removal.orphan.entry
    claim = ownership.read_claim(ledger.cluster, entry.address)
    stops = removal.action == "stop" and (takes_over or claim.lets_stop(ledger.owner, entry))
    if stops:
        _stop(context, removal, options)
    ownership.give_up(ledger.cluster, claim, claim.owner if stops and claim.owner else ledger.owner)
    # If it comes back, a one-shot job must not run again, and a --var must still hold.
    if not stops and (specs.is_one_shot(entry.shape) or entry.vars) and entry.state == "deployed":
        ledger.record(replace(entry, state="released"))
    else:
        ledger.forget(entry.address)
    return "stopped" if stops else "released"


def _stop(context: Context, removal: Removal, options: JobOptions) -> None:
    cluster, entry = context.ledger.cluster, removal.orphan.entry
    live = cluster.job(entry.address)
    if not live:
        return
    watch = Watch(cluster, entry.address, options, lambda state: context.progress.update(entry.id, state), context.halt)
    too_slow = failure("timed-out", f"the job is still busy after {options.timeout}", "The next deploy tries again.")
    if not live["Stop"]:
        if specs.is_one_shot(specs.shape_of(live)) and not watch.until_idle():
            raise too_slow
        context.ledger.record(replace(entry, state="stopping"))
        cluster.stop(entry.address)
    if removal.orphan.options["purge_on_destroy"]:
        # Purging a job that the scheduler is still working on can crash a 1.11 server.
        if not watch.until_idle(runs_count=False):
            raise too_slow
        cluster.stop(entry.address, purge=True)
