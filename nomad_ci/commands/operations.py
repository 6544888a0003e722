"""The commands that look at what is deployed, or act on it. They need a token and a clone, but no secrets."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from msgspec import structs

from nomad_ci.commands import names, runs
from nomad_ci.commands.deployed import Deployed
from nomad_ci.commands.history import history
from nomad_ci.commands.names import Candidate
from nomad_ci.core import results
from nomad_ci.core.hints import Commands
from nomad_ci.core.options import Options
from nomad_ci.core.problems import failure, some_of, warning
from nomad_ci.core.results import Report
from nomad_ci.deploy import deployer
from nomad_ci.deploy.rollback import Rollback
from nomad_ci.explain import timeline
from nomad_ci.explain.receipt import Receipt
from nomad_ci.explain.status import Status
from nomad_ci.ledger.event import HoldEvent
from nomad_ci.ledger.holds import HoldList, Pause
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.plan.model import FormerTarget
from nomad_ci.plan.world import DeployWorld, PreviewWorld
from nomad_ci.render.runtime import require_text
from nomad_ci.report.progress import ProgressLines

_LONGEST_REASON = 500


def run(options: Options) -> Report:
    with Workspace() as workspace:
        return OPERATIONS[options.command](workspace, workspace.at("HEAD"), options, runs.open_cluster())


def status(workspace: Workspace, head: Snapshot, options: Options, cluster: Cluster) -> Report:
    reports = []
    for one_run in runs.runs_for(workspace, head, options, cluster, needs_binary=False):
        reports.append(Status(PreviewWorld(one_run, runs.loaded_ledger(one_run, cluster))).report())
    return runs.with_read_errors(results.combine(reports), workspace)


def promote(workspace: Workspace, head: Snapshot, options: Options, cluster: Cluster) -> Report:
    if not options.jobs:
        hint = f"See {Commands(options.env).line('status')} for those that wait."
        raise failure("usage", "`promote` needs the name of a job", hint)
    env = names.one_environment(head.config, options.env)
    names.keys_by_environment(head, [env], options.jobs, takes_resources=False)  # refuses a resource
    [the_run] = runs.runs_for(workspace, head, options, cluster, needs_binary=False)
    receipt = Receipt()
    deployer.promote(the_run, runs.ledger_of(the_run, cluster), ProgressLines(sys.stderr), receipt)
    return receipt.report()


def roll_back(workspace: Workspace, head: Snapshot, options: Options, cluster: Cluster) -> Report:
    """`rollback` and `reject`."""
    if not options.jobs:
        hint = f"See {Commands(options.env).line('status')}."
        raise failure("usage", f"`{options.command}` needs the name of a job", hint)
    _reason(options)
    deployed = Deployed.one(workspace, head, options, cluster)
    _refuse_removed(deployed, options.jobs)
    jobs = [FormerTarget(deployed.run, *job) for job in deployed.named(deployed.jobs, options.jobs)]
    rejects = options.command == "reject"
    rollback = Rollback(DeployWorld(deployed.run, deployed.ledger), deployed.inventory, jobs, rejects=rejects)
    receipt = Receipt("reject" if rejects else "rollback")
    deployer.roll_back(rollback, ProgressLines(sys.stderr), receipt)
    return receipt.report()


def _refuse_removed(deployed: Deployed, typed: Sequence[str]) -> None:
    unknown = [name for name in typed if not names.matching(deployed.run.head, deployed.jobs, name)]
    if not unknown:
        return
    for job_id, events in deployed.ledger.history.of_former_jobs(job.address for job in deployed.jobs):
        if events and job_id in (name.rpartition("/")[2] for name in unknown):
            message = f"the job `{job_id}` was removed, and stopped by the deploy of {events[0].commit[:7]}"
            raise failure(
                "no-rollback", message, "To bring it back, `git revert` the commit that removed it, and deploy."
            )


def _reason(options: Options) -> str:
    reason = options.reason.strip()
    require_text(reason, "the reason")
    if len(reason) > _LONGEST_REASON or (options.command == "pause" and not reason):
        message = f"`{options.command}` takes a reason, of at most {_LONGEST_REASON} characters"
        raise failure("usage", message, "Whoever finds a deploy held will be shown it.")
    return reason


def _with_record(report: Report, deployed: Deployed, event: HoldEvent, before: HoldList) -> Report:
    """The report of a pause or a resume, once that is in the history."""
    problems = deployed.ledger.history.note_hold(event, before)
    happening = timeline.of_hold(deployed.run.env, event)
    return replace(report, general=(*report.general, *problems), timeline=(happening,), actor=event.actor)


def _hold_event(deployed: Deployed, action: Literal["paused", "resumed"], named: Sequence[Candidate]) -> HoldEvent:
    actor, jobs = deployed.run.actor, tuple(item.address.name for item in named)
    return HoldEvent(int(time.time()), action, actor.name, jobs, run_url=actor.run_url)


def pause(workspace: Workspace, head: Snapshot, options: Options, cluster: Cluster) -> Report:
    reason = _reason(options)
    if options.jobs and options.except_:
        message = "--except lets jobs through a pause of the whole environment"
        raise failure("usage", message, "Name either the jobs to hold, or those to let through.")
    deployed = Deployed.one(workspace, head, options, cluster)
    ledger, env = deployed.ledger, deployed.run.env
    named = deployed.named([*deployed.jobs, *deployed.resources], options.jobs)
    exceptions = tuple(item.address for item in deployed.named([*deployed.jobs, *deployed.resources], options.except_))
    event, before = _hold_event(deployed, "paused", named), ledger.holds.current
    pauses = [Pause(event.actor, event.time, reason, item.address, item.key) for item in named]
    if not named:
        pauses = [Pause(event.actor, event.time, reason, exceptions=exceptions)]
    if exceptions:
        reason += f" (except for {some_of((address.name for address in exceptions), 20)})"

    def add(holds: HoldList) -> HoldList:
        for one in pauses:
            holds = holds.with_pause(one)
        return holds

    ledger.holds.change(add)
    problems = []
    if not ledger.header:
        message = f"`{ledger.owner.project}` has never deployed `{env}` to this cluster"
        hint = "If it is deployed, this pause holds nothing. Check NOMAD_ADDR, and `project` in the config."
        problems.append(warning("paused", message, hint))
    hints = [deployed.inventory.commands_for(item.address, item.key) for item in named]
    if len(hints) == 1:
        how_to_lift = hints[0].line("resume")
    else:
        how_to_lift = deployed.run.commands.line("resume", *(commands.job or "" for commands in hints))
    notes = (*deployed.hold_notes(), f"A deploy that is running starts nothing more. To lift this, run {how_to_lift}.")
    report = Report("pause", general=tuple(problems), notes=notes, env=env)
    return _with_record(report, deployed, structs.replace(event, reason=reason), before)


def resume(workspace: Workspace, head: Snapshot, options: Options, cluster: Cluster) -> Report:
    """Lifting the environment's pause leaves the holds on single jobs, each of which had a reason of its own."""
    deployed = Deployed.one(workspace, head, options, cluster)
    ledger, env = deployed.ledger, deployed.run.env
    named, before = deployed.named([*deployed.jobs, *deployed.resources], options.jobs), ledger.holds.current

    def lift(holds: HoldList) -> HoldList:
        if not named:
            return holds.without_pause(None)
        for item in named:
            holds = holds.without_pause(item.address, item.key).without_pin(item.address)
        return holds

    ledger.holds.change(lift)
    what = some_of(f"`{item.address.name}`" for item in named) or f"the environment `{env}`"
    if ledger.holds.current == before:
        notes = [f"There was no hold on {what} itself."]
    else:
        notes = [f"Resumed {what}. The next deploy applies what was held: {deployed.run.commands.line('deploy')}."]
    notes += [f"Still held: {note}" for note in deployed.hold_notes()]
    freeze = next((pause for pause in ledger.holds.current.pauses if not pause.address), None)
    if freeze and any(item.address not in freeze.exceptions for item in named):
        notes.append(f"To let {what} through that pause, run {_letting_through(deployed, freeze, named)}.")
    report = Report("resume", notes=tuple(notes), env=env)
    if ledger.holds.current == before:
        return report
    return _with_record(report, deployed, _hold_event(deployed, "resumed", named), before)


def _letting_through(deployed: Deployed, freeze: Pause, named: Sequence[Candidate]) -> str:
    """The command that adds exceptions to a freeze. A new pause replaces the old, so it repeats all that this has."""
    excepted = [item for item in (*deployed.jobs, *deployed.resources) if item.address in freeze.exceptions]
    jobs = [deployed.inventory.commands_for(item.address, item.key).job or "" for item in (*excepted, *named)]
    first, *others = dict.fromkeys(jobs)
    return deployed.run.commands.line("pause", f"--reason={freeze.reason}", "--except", first, *others)


OPERATIONS: dict[str, Callable[[Workspace, Snapshot, Options, Cluster], Report]] = {
    "status": status,
    "promote": promote,
    "rollback": roll_back,
    "reject": roll_back,
    "history": history,
    "pause": pause,
    "resume": resume,
}
