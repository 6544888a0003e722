"""A whole plan: what deploying would do, and which of it the change under review is responsible for."""

import threading
from collections.abc import Collection
from dataclasses import dataclass, replace

from nomad_ci.address import Address
from nomad_ci.ledger.claims import read_claim
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.store import Ledger, Owner
from nomad_ci.lock import diff
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.binary import Binary
from nomad_ci.plan import adoption, recovery
from nomad_ci.plan.decide import Flags
from nomad_ci.plan.removals import Removal, after_rollouts
from nomad_ci.plan.roster import assemble
from nomad_ci.plan.survey import Obstacle, Origin, Survey, removal_report
from nomad_ci.problems import Failure, count_of, some_of
from nomad_ci.render.rendering import Rendering
from nomad_ci.render.target import ENV_PREFIX, Runtime, Target, make_target
from nomad_ci.results import Effect, JobReport, Report
from nomad_ci.review import hazards
from nomad_ci.review.preview import Preview, Sides

_WORKERS = 6

OFFLINE_NOTE = (
    "Offline plan. Not checked: whether tasks restart, placement, live edits, and changes still waiting to deploy."
)


@dataclass(frozen=True)
class Request:
    """What a plan and a deploy both start from."""

    workspace: Workspace
    head: Snapshot
    base: Snapshot | None
    env: str
    runtime: Runtime
    origin: Origin
    binary: Binary
    flags: Flags
    named: Collection[str] = ()


class Planner:
    """Reads the cluster and changes nothing. Without a ledger, the plan is an offline one and needs a base."""

    def __init__(self, request: Request, ledger: Ledger | None) -> None:
        self._request, self._ledger = request, ledger
        self._cluster = ledger.cluster if ledger else None
        self._us = ledger.owner if ledger else Owner("", request.env)
        self._entries: dict[Address, Entry] = dict(ledger.entries) if ledger else {}
        self._head = assemble(request.head, request.env, request.runtime, self._entries)
        # The old side has the --var values that the ledger holds, not this run's.
        self._old_runtime = replace(request.runtime, flags=())
        self._base = assemble(request.base, request.env, self._old_runtime, self._entries) if request.base else None
        differences = diff.diff(request.base.lock, request.head.lock) if request.base else []
        self._reviewed = {
            item.job.jobspec: item for item in differences if item.job.env == request.env and item.change != "removed"
        }
        self._notes: list[str] = []
        self._history = threading.Lock()

    def plan(self) -> Report:
        request = self._request
        self._prepare_entries()
        self._survey = survey = self._new_survey()
        selected = survey.selection() | (self._reviewed.keys() & self._head.targets.keys())
        jobs = survey.walk(self._plan_job, selected, _WORKERS)
        jobs += map(self._plan_unreadable, self._head.unreadable)
        stuck = {job.jobspec: job.id for job in jobs if job.effect and job.effect.kind in ("held", "fails")}
        jobs += [self._plan_removal(self._after(stuck, removal)) for removal in survey.removals()]
        jobs.sort(key=lambda job: (job.backlog, job.name))
        self._note_run_time_inputs({job.jobspec for job in jobs})
        return Report("plan", tuple(jobs), notes=tuple(self._notes), env=request.env, commit=request.head.tree.commit)

    def _note_run_time_inputs(self, shown: Collection[str]) -> None:
        others = [target for path, target in self._head.targets.items() if path not in shown]
        names = [
            f"`{job.address.id}`"
            for job in others
            if job.absent or job.flags or job.supplied or job.unset_variables or job.job.runtime_files
        ]
        if names and self._base:
            listed = some_of(sorted(names), 30)
            self._notes.append(f"The deploy would also update these, if it has new run-time inputs for them: {listed}.")

    def _new_survey(self) -> Survey:
        return Survey(self._head, self._entries, self._request.origin, self._request.flags, self._request.named)

    def _prepare_entries(self) -> None:
        """Brings our copy of the ledger to where a deploy would start from."""
        request, ledger, base = self._request, self._ledger, self._base
        if base and not (ledger and ledger.header):
            # Offline, the base counts as deployed by us. Online, it is merely adopted, at this commit.
            origin = request.origin if ledger else replace(request.origin, commit=base.snapshot.tree.commit or "")
            assumed = (
                adoption.assumed_entry(base, job, self._head if ledger else base, origin)
                for job in base.targets.values()
            )
            self._entries |= {entry.address: entry for entry in assumed}
        if not ledger:
            self._notes.append(OFFLINE_NOTE)
            return
        for entry in [entry for entry in self._entries.values() if recovery.is_in_doubt(entry)]:
            self._entries[entry.address] = recovery.settle(ledger.cluster, entry, ledger.entries.values())
        adopter = adoption.Adopter(
            ledger.cluster, request.binary, self._us, self._head, request.origin, takes_over=request.flags.adopt
        )
        if ledger.header:
            found = adopter.from_cluster(
                [path for path in ledger.header.unadopted if path in self._head.targets], is_whole=False
            )
        else:
            found = self._first_adoption(adopter)
        self._entries |= {item.entry.address: item.entry for item in found or ()}

    def _first_adoption(self, adopter: adoption.Adopter) -> list[adoption.Adoptee] | None:
        base, head = self._base, self._head
        if not base:
            found = adopter.from_cluster(head.targets, is_whole=True)
            if found:
                self._notes.append(
                    f"First deploy: {count_of(len(found), 'job')} would be adopted without being started."
                )
            return found
        self._notes.append("First deploy: jobs that this change does not touch are adopted as they are.")
        # Only the jobs that the plan will show are worth rendering.
        touched = {head.targets[path].address for path in self._new_survey().selection()}
        touched |= base.by_address.keys() - head.by_address.keys()
        jobspecs = [base.by_address[address].job.jobspec for address in touched & base.by_address.keys()]
        for address in touched:
            self._entries.pop(address, None)
        with_flags = (
            assemble(base.snapshot, base.env, self._request.runtime, {}) if self._request.runtime.flags else base
        )
        return adopter.from_base(with_flags, jobspecs) + (
            adopter.from_cluster(adoption.unknown_to(base, head), is_whole=False) or []
        )

    def _plan_job(self, target: Target, obstacle: Obstacle | None) -> JobReport | None:
        survey, binary = self._survey, self._request.binary
        want, entry = survey.want(target), survey.entry(target)
        report = survey.report(target, want)
        old = self._old_target(target, entry)
        if old and entry:
            old = self._without_later_values(old, entry)
        is_deployed = bool(old and entry and old.fingerprint == entry.fingerprint)
        if reviewed := self._reviewed.get(target.job.jobspec):
            beyond = report.because if report.change == "changed" and not is_deployed else ()
            run_time = [
                name for name in report.because if name.startswith(("vars.", "NOMAD_VAR_", "trigger_jobs.", "always"))
            ]
            because = tuple(dict.fromkeys([*reviewed.because, *run_time, *beyond]))
            report = replace(report, change=reviewed.change, because=because)
        elif self._base:
            is_consequence = not self._reviewed.keys().isdisjoint(self._head.triggers_of(target))
            report = replace(report, backlog=not is_consequence and not self._is_asked_for(target))
        old_rendering = Rendering(old, binary, entry.supplied if entry else want.supplied) if old else None
        sides = Sides(Rendering(target, binary, want.supplied), old_rendering, is_deployed)
        report = Preview(survey, self._cluster, self._us, sides).complete(report, obstacle)
        is_idle = report.effect is not None and report.effect.kind == "nothing"
        return None if is_idle and (report.change == "none" or report.backlog) else report

    def _is_asked_for(self, target: Target) -> bool:
        return any(flag.applies_to(target.job) for flag in self._request.runtime.flags)

    def _old_target(self, target: Target, entry: Entry | None) -> Target | None:
        """The base's version of a job under review; for any other, the version in the ledger, if git has it."""
        at_base = self._base.by_address.get(target.address) if self._base else None
        if not entry or not entry.commit or target.job.jobspec in self._reviewed:
            return at_base
        if at_base and at_base.fingerprint == entry.fingerprint:
            return at_base
        workspace = self._request.workspace
        with self._history:
            try:
                if not workspace.repository.obtain(entry.commit):
                    return None
                snapshot = workspace.earlier(entry.commit, self._request.head)
                job = snapshot.lock.job(self._request.env, entry.jobspec)
                return make_target(snapshot, job, self._old_runtime, entry) if job else None
            except Failure:
                return None

    def _without_later_values(self, old: Target, entry: Entry) -> Target:
        """The ledger has only a digest of a public NOMAD_VAR_*. Where that has changed, the old value is unknown."""
        stale = {
            name for name in old.environment if old.inputs.get(ENV_PREFIX + name) != entry.inputs.get(ENV_PREFIX + name)
        }
        stale |= {name for name in old.environment if ENV_PREFIX + name not in entry.supplied}
        if not stale or not entry.inputs:
            return old
        environment = {name: text for name, text in self._old_runtime.environment.items() if name not in stale}
        return make_target(old.snapshot, old.job, replace(self._old_runtime, environment=environment), entry)

    def _plan_unreadable(self, jobspec: str) -> JobReport:
        was_so_before = self._base is not None and self._base.unreadable.get(jobspec) == self._head.unreadable[jobspec]
        return replace(
            self._head.unreadable_report(jobspec), effect=Effect("fails", "cannot be read"), backlog=was_so_before
        )

    def _after(self, stuck: dict[str, str], removal: Removal) -> Removal:
        """Assumes that every rollout succeeds, except of the jobs that are known not to get one."""
        entries = {
            path: self._survey.entry(self._head.targets[path]) for path in stuck.keys() & self._head.targets.keys()
        }
        never_healthy = sorted(stuck[path] for path, entry in entries.items() if not (entry and entry.was_healthy))
        is_replaced = removal.orphan.entry.jobspec not in stuck
        return after_rollouts(
            removal, never_healthy, is_replaced=is_replaced, allowed=self._request.flags.allow_removals
        )

    def _plan_removal(self, removal: Removal) -> JobReport:
        entry = removal.orphan.entry
        report = removal_report(removal, self._request.env)
        if self._base:
            report = replace(report, backlog=entry.address not in self._base.by_address)
        ledger = self._ledger
        is_anothers = (
            ledger and ledger.header and not read_claim(ledger.cluster, entry.address).lets_stop(self._us, entry)
        )
        if removal.action == "release" or (removal.action == "stop" and is_anothers and not self._request.flags.adopt):
            return replace(report, effect=Effect("released", "left running, no longer managed"), problems=())
        if removal.action == "hold":
            return replace(report, effect=Effect("held", "held; it would stop"))
        summary = "stops, and is purged" if removal.orphan.options["purge_on_destroy"] else "stops"
        return replace(report, effect=Effect("stops", summary)).with_problems(hazards.STOP)
