"""The commands for when something has gone wrong. They need a token and a clone, but no secrets and no nomad binary."""

import sys
import time
from collections.abc import Sequence

from nomad_ci import order, results
from nomad_ci.address import Address
from nomad_ci.commands import inputs, selection
from nomad_ci.commands.options import ClusterOptions
from nomad_ci.deploy.rollback import Rollback
from nomad_ci.hints import Commands
from nomad_ci.ledger.event import Event
from nomad_ci.ledger.holds import HoldList, Pause
from nomad_ci.ledger.supplied import by_name
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.binary import Binary
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.plan import holding
from nomad_ci.plan.inventory import take_inventory
from nomad_ci.plan.request import Request, Switches
from nomad_ci.plan.resources.targets import take_resources
from nomad_ci.plan.subjects import Subject, known_jobs, known_resources, subjects_of
from nomad_ci.problems import Problem, failure, some_of, suggestion, warning
from nomad_ci.report.progress import ProgressLines
from nomad_ci.results import JobReport, Report

_LONGEST_REASON = 500


class Operations:
    """One environment as it is deployed, with HEAD only to name its jobs by."""

    def __init__(self, workspace: Workspace, head: Snapshot, cluster: Cluster, env: str) -> None:
        runtime, origin, actor = inputs.runtime((), cluster), inputs.origin(head), inputs.actor(head)
        self._request = Request(workspace, head, None, env, runtime, origin, Binary(), Switches(), actor=actor)
        self._ledger = inputs.loaded_ledger(cluster, self._request)
        self._inventory = take_inventory(head, env, runtime, self._ledger.entries)
        self._jobs = known_jobs(self._inventory, self._ledger.entries, self._ledger.holds.current)

    def matching(self, name: str) -> list[Address]:
        path = selection.from_root(self._request.head, name)
        return [
            address
            for address, definition in self._jobs.items()
            if name in (address.id, address.name) or not {definition.jobspec, definition.key}.isdisjoint((name, path))
        ]

    def with_history(self, name: str) -> list[Address]:
        """A job that was stopped has left the ledger, but not the history."""
        if found := self.matching(name):
            return found
        runtime = self._request.runtime
        namespace, _, job_id = name.rpartition("/")
        address = Address(runtime.region, namespace or runtime.namespace, job_id)
        return [address] if self._ledger.history.of(address, None) else []

    def subjects(self, names: Sequence[str]) -> list[Subject]:
        addresses = []
        for name in names:
            found = self.matching(name)
            if not found:
                guess = suggestion(name, [address.id for address in self._jobs])
                hint = f"{guess}See {self._inventory.commands().line('status')}."
                raise failure("usage", f"there is no job `{name}`", hint)
            instances = {self._jobs[address].instance for address in found if address.id != name}
            if len(found) > max(len(instances), 1):  # a path names all of its instances
                choices = some_of(f"`{address.name}`" for address in found)
                raise failure("usage", f"`{name}` could mean more than one job", f"Name one of these: {choices}.")
            addresses += found
        return subjects_of(self._inventory, [(address, self._jobs[address]) for address in dict.fromkeys(addresses)])

    def _subjects_or_resources(self, names: Sequence[str]) -> list[Subject]:
        request, ledger = self._request, self._ledger
        targets = take_resources(request.head, request.env, request.runtime, ledger.resources)
        resources = known_resources(targets, ledger.resources, ledger.holds.current)
        subjects = []
        for name in names:
            path = selection.from_root(request.head, name)
            found = [item for item in resources.items() if name == item[0].id or item[1].jobspec in (name, path)]
            if self.matching(name) or not found:
                subjects += self.subjects([name])
                continue
            for address, definition in found:
                subjects.append(Subject(address, definition, request.commands._replace(job=definition.jobspec)))
        return list(dict.fromkeys(subjects))

    def go_back(self, names: Sequence[str], *, rejects: bool, to: str | None) -> Report:
        rollback = Rollback(self._request, self._ledger, ProgressLines(sys.stderr), rejects=rejects, to=to)
        return rollback.run(self.subjects(names))

    def history(self, names: Sequence[str]) -> Report:
        def row(address: Address) -> JobReport:
            events = self._ledger.history.of(address, self._ledger.entries.get(address))
            listed = tuple(map(_as_shown, events))
            jobspec, instance = self._jobs.get(address, ("", ""))
            return JobReport(
                address.id, address.namespace, self._request.env, jobspec, instance=instance, history=listed
            )

        addresses = {address for name in names for address in self.with_history(name)} if names else set(self._jobs)
        rows = sorted(order.side_by_side(row, addresses), key=lambda job: job.name)
        return Report("history", tuple(rows), env=self._request.env)

    def pause(self, names: Sequence[str], reason: str) -> Report:
        actor, now, subjects = self._request.actor.name, int(time.time()), self._subjects_or_resources(names)
        pauses = [Pause(actor, now, reason, subject.address, subject.definition.key) for subject in subjects]

        def add(holds: HoldList) -> HoldList:
            for pause in pauses or [Pause(actor, now, reason)]:
                holds = holds.with_pause(pause)
            return holds

        self._ledger.holds.change(add)
        commands = subjects[0].commands if len(subjects) == 1 else self._inventory.commands()
        how_to_lift = commands.line(
            "resume", *(subject.commands.job or "" for subject in subjects if len(subjects) > 1)
        )
        notes = (*self._hold_notes(), f"A deploy that is running starts nothing more. To lift this, run {how_to_lift}.")
        return Report("pause", general=self._doubts_about_the_place(), notes=notes, env=self._request.env)

    def _doubts_about_the_place(self) -> tuple[Problem, ...]:
        if self._ledger.header:
            return ()
        message = f"`{self._ledger.owner.project}` has never deployed `{self._request.env}` to this cluster"
        hint = "If it is deployed, this pause holds nothing. Check NOMAD_ADDR, and `project` in the config."
        return (warning("paused", message, hint),)

    def resume(self, names: Sequence[str]) -> Report:
        """Lifting the environment's pause leaves the holds on single jobs, each of which had a reason of its own."""
        subjects, before = self._subjects_or_resources(names), self._ledger.holds.current

        def lift(holds: HoldList) -> HoldList:
            if not subjects:
                return holds.without_pause(None)
            for subject in subjects:
                holds = holds.without_pause(subject.address, subject.definition.key).without_pin(subject.address)
            return holds

        self._ledger.holds.change(lift)
        what = some_of(f"`{subject.address.name}`" for subject in subjects) or f"the environment `{self._request.env}`"
        if self._ledger.holds.current == before:
            notes = [f"There was no hold on {what} itself."]
        else:
            notes = [
                f"Resumed {what}. The next deploy applies what was held: {self._inventory.commands().line('deploy')}."
            ]
        notes += [f"Still held: {note}" for note in self._hold_notes()]
        return Report("resume", notes=tuple(notes), env=self._request.env)

    def _hold_notes(self) -> list[str]:
        return holding.notes(self._ledger.holds.current, self._request.env)


def _as_shown(event: Event) -> dict[str, object]:
    return {
        "time": holding.moment(event.time) if event.time else None,
        "commit": event.commit or None,
        "actor": event.actor or None,
        "run_url": event.run_url or None,
        "vars": by_name(event.vars),
        "result": event.result,
        "version": event.version,
        "rollback": event.origin_index > 0,
    }


def perform(command: str, workspace: Workspace, head: Snapshot, cluster: Cluster, options: ClusterOptions) -> Report:
    if command == "history":
        return _history(workspace, head, cluster, options)
    _check(command, options)
    operations = Operations(workspace, head, cluster, selection.one_environment(head.config, options.env))
    if command == "pause":
        return operations.pause(options.jobs, options.reason.strip())
    if command == "resume":
        return operations.resume(options.jobs)
    return operations.go_back(
        options.jobs, rejects=command == "reject", to=options.to if command == "rollback" else None
    )


def _check(command: str, options: ClusterOptions) -> None:
    if command in ("rollback", "reject") and not options.jobs:
        raise failure("usage", f"`{command}` needs the name of a job", f"See {Commands(options.env).line('status')}.")
    if command == "pause" and not 0 < len(options.reason.strip()) <= _LONGEST_REASON:
        message = f"a pause needs a reason, of at most {_LONGEST_REASON} characters"
        raise failure("usage", message, "Whoever finds a deploy held will be shown it.")


def _history(workspace: Workspace, head: Snapshot, cluster: Cluster, options: ClusterOptions) -> Report:
    envs = [Operations(workspace, head, cluster, env) for env in selection.environments(head.config, options.env)]
    for name in options.jobs:
        if not any(operations.with_history(name) for operations in envs):
            envs[0].subjects([name])  # which says what is wrong with it
    return results.combine([operations.history(options.jobs) for operations in envs])


def run_here(command: str, options: ClusterOptions) -> Report:
    with Workspace() as workspace:
        return perform(command, workspace, workspace.at("HEAD"), inputs.open_cluster(), options)
