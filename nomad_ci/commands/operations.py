"""The commands that look at what is deployed, or act on it. They need a token and a clone, but no secrets."""

import sys
import time
from collections.abc import Callable, Sequence

from nomad_ci.commands import names, runs
from nomad_ci.commands.names import Candidate
from nomad_ci.core import order, results
from nomad_ci.core.address import Address
from nomad_ci.core.hints import Commands
from nomad_ci.core.options import Options
from nomad_ci.core.problems import failure, some_of, warning
from nomad_ci.core.results import JobReport, Report
from nomad_ci.deploy import deployer
from nomad_ci.deploy.rollback import Rollback
from nomad_ci.explain.receipt import Receipt
from nomad_ci.explain.status import Status
from nomad_ci.ledger.event import Event
from nomad_ci.ledger.holds import HoldList, Pause
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.plan import holding
from nomad_ci.plan.inventory import take_inventory
from nomad_ci.plan.model import FormerTarget
from nomad_ci.plan.world import DeployWorld, PreviewWorld
from nomad_ci.render.runtime import require_text
from nomad_ci.report.progress import ProgressLines

_LONGEST_REASON = 500


def run(options: Options) -> Report:
    with Workspace() as workspace:
        return OPERATIONS[options.command](workspace, workspace.at("HEAD"), options, runs.open_cluster())


class _Deployed:
    """One environment as its ledger has it. HEAD only lends names, so a job need not be readable, or there at all."""

    def __init__(self, workspace: Workspace, head: Snapshot, options: Options, cluster: Cluster, env: str) -> None:
        self.run = runs.unchecked_run(workspace, head, options, cluster, env)
        self.ledger = runs.loaded_ledger(self.run, cluster)
        self.inventory = take_inventory(head, env, self.run.runtime, {**self.ledger.entries, **self.ledger.resources})
        self.ledger.holds.follow(self.inventory.keys)
        self.jobs, self.resources = self._known_jobs(), self._known_resources()

    def _known_jobs(self) -> list[Candidate]:
        """The ledger outranks HEAD, since this run may lack the NOMAD_NAMESPACE that deploys have."""
        jobs = {job.address: job for job in self._paused() if not job.address.is_resource}
        for address, entry in self.ledger.entries.items():
            jobs[address] = Candidate(address, entry.jobspec, entry.instance)
        deployed = {(address.id, job.key) for address, job in jobs.items()}
        for address, target in self.inventory.targets.items():
            if address in jobs or (address.id, target.key) not in deployed:
                jobs[address] = Candidate(address, target.jobspec, target.job.instance)
        return list(jobs.values())

    def _known_resources(self) -> list[Candidate]:
        paths = {item.address: item.jobspec for item in self._paused() if item.address.is_resource}
        paths |= {address: entry.jobspec for address, entry in self.ledger.resources.items()}
        targets = self.inventory.resources.values()
        paths |= {target.address: target.key for target in targets if target.key not in paths.values()}
        return [Candidate(address, path) for address, path in paths.items()]

    def _paused(self) -> list[Candidate]:
        return [Candidate(pause.address, pause.jobspec) for pause in self.ledger.holds.current.pauses if pause.address]

    def named(self, candidates: Sequence[Candidate], typed: Sequence[str]) -> list[Candidate]:
        return names.resolve(self.run.head, candidates, typed, self.run.commands.line("status"))

    def with_history(self, name: str) -> list[Candidate]:
        """A job that was stopped has left the ledger, but not the history."""
        if found := names.matching(self.run.head, self.jobs, name):
            return found
        namespace, _, job_id = name.rpartition("/")
        address = Address(self.run.runtime.region, namespace or self.run.runtime.namespace, job_id)
        return [Candidate(address, "")] if self.ledger.history.of(address, None) else []

    def hold_notes(self) -> list[str]:
        return holding.notes(self.ledger.holds.current, self.run.env)


def _one_environment(workspace: Workspace, head: Snapshot, options: Options, cluster: Cluster) -> _Deployed:
    return _Deployed(workspace, head, options, cluster, names.one_environment(head.config, options.env))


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
    deployed = _one_environment(workspace, head, options, cluster)
    jobs = [FormerTarget(deployed.run, *job) for job in deployed.named(deployed.jobs, options.jobs)]
    rejects = options.command == "reject"
    rollback = Rollback(DeployWorld(deployed.run, deployed.ledger), deployed.inventory, jobs, rejects=rejects)
    receipt = Receipt("reject" if rejects else "rollback")
    deployer.roll_back(rollback, ProgressLines(sys.stderr), receipt)
    return receipt.report()


def history(workspace: Workspace, head: Snapshot, options: Options, cluster: Cluster) -> Report:
    envs = [_Deployed(workspace, head, options, cluster, env) for env in names.environments(head.config, options.env)]
    for name in options.jobs:
        if not any(deployed.with_history(name) for deployed in envs):
            envs[0].named(envs[0].jobs, [name])  # which says what is wrong with it
    return results.combine([_history_of(deployed, options.jobs) for deployed in envs])


def _history_of(deployed: _Deployed, typed: Sequence[str]) -> Report:
    ledger, env = deployed.ledger, deployed.run.env

    def row(job: Candidate) -> JobReport:
        address = job.address
        events = tuple(map(_as_shown, ledger.history.of(address, ledger.entries.get(address))))
        return JobReport(address.id, address.namespace, env, job.jobspec, instance=job.instance, history=events)

    jobs = {job for name in typed for job in deployed.with_history(name)} if typed else set(deployed.jobs)
    return Report("history", tuple(sorted(order.side_by_side(row, jobs), key=lambda job: job.name)), env=env)


def _as_shown(event: Event) -> dict[str, object]:
    return {
        "time": holding.moment(event.time) if event.time else None,
        "commit": event.commit or None,
        "actor": event.actor or None,
        "run_url": event.run_url or None,
        "vars": event.release.values,
        "result": event.result,
        "version": event.version,
        "rollback": event.origin_index > 0,
    }


def pause(workspace: Workspace, head: Snapshot, options: Options, cluster: Cluster) -> Report:
    reason = options.reason.strip()
    require_text(reason, "the reason")
    if not 0 < len(reason) <= _LONGEST_REASON:
        message = f"a pause needs a reason, of at most {_LONGEST_REASON} characters"
        raise failure("usage", message, "Whoever finds a deploy held will be shown it.")
    deployed = _one_environment(workspace, head, options, cluster)
    ledger, env = deployed.ledger, deployed.run.env
    named = deployed.named([*deployed.jobs, *deployed.resources], options.jobs)
    actor, now = deployed.run.actor.name, int(time.time())
    pauses = [Pause(actor, now, reason, item.address, item.key) for item in named] or [Pause(actor, now, reason)]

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
    return Report("pause", general=tuple(problems), notes=notes, env=env)


def resume(workspace: Workspace, head: Snapshot, options: Options, cluster: Cluster) -> Report:
    """Lifting the environment's pause leaves the holds on single jobs, each of which had a reason of its own."""
    deployed = _one_environment(workspace, head, options, cluster)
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
    return Report("resume", notes=tuple(notes), env=env)


OPERATIONS: dict[str, Callable[[Workspace, Snapshot, Options, Cluster], Report]] = {
    "status": status,
    "promote": promote,
    "rollback": roll_back,
    "reject": roll_back,
    "history": history,
    "pause": pause,
    "resume": resume,
}
