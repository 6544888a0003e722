"""The walk that `plan` and `deploy` share: which jobs to look at, in what order, and what stands in their way."""

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from nomad_ci import order
from nomad_ci.ledger.entry import Entry
from nomad_ci.lock.diff import changed_inputs
from nomad_ci.plan import decide
from nomad_ci.plan.decide import Flags, Want
from nomad_ci.plan.removals import Circumstances, Removal, decide_removals
from nomad_ci.plan.roster import Entries, Roster, stop_options
from nomad_ci.problems import Problem, warning
from nomad_ci.render.target import Target
from nomad_ci.results import JobReport

_MOST_INPUTS_KEPT = 200  # beyond this the ledger keeps only a job's fingerprint


class Obstacle(NamedTuple):
    """A job that others wait for. A failure blocks them; anything else holds them."""

    job: str
    state: str  # empty where there is no dependency, only --fail-fast
    is_failure: bool

    def problem(self) -> Problem:
        if not self.state:
            return Problem(
                "blocked", f"the job was skipped, since `{self.job}` failed and --fail-fast is on", "Deploy again."
            )
        message = f"the job depends on `{self.job}`, which {self.state}"
        hint = f"It deploys in the first run after `{self.job}` has succeeded."
        return Problem("blocked", message, hint) if self.is_failure else warning("held", message, hint)


@dataclass(frozen=True)
class Origin:
    commit: str
    repository: str


class Survey:
    """`entries` may change underneath, as a deploy records its work. `named` limits the walk to some jobspecs."""

    def __init__(
        self, roster: Roster, entries: Entries, origin: Origin, flags: Flags, named: Collection[str] = ()
    ) -> None:
        self.roster, self.entries, self.origin, self.named = roster, entries, origin, named
        self._flags = flags
        self.has_orphans = any(roster.orphans(entries))
        self.revisions = {entry.jobspec: entry.revision for entry in entries.values()}
        self.revisions |= {path: entry.revision for path, job in roster.targets.items() if (entry := self.entry(job))}

    def entry(self, target: Target) -> Entry | None:
        return self.entries.get(target.address)

    def flags(self, target: Target) -> Flags:
        flags = self._flags if not self.named or target.job.jobspec in self.named else Flags()
        return replace(flags, rerun_if_dead=True) if target.options.rerun_if_dead else flags

    def want(self, target: Target) -> Want:
        entry = self.entry(target)
        supplied = target.supplied
        if entry and target.absent and not self._flags.force:
            supplied = supplied | {name: entry.supplied[name] for name in target.absent}
        return Want(target.fingerprint, supplied, self.roster.run_key(target, self.revisions, self.origin.commit))

    def selection(self) -> set[str]:
        targets = self.roster.targets
        chosen = {
            path
            for path, job in targets.items()
            if decide.is_selected(self.want(job), self.entry(job), self.flags(job))
        }
        triggered = {path: self.roster.triggers_of(job) for path, job in targets.items() if job.options.trigger_jobs}
        return chosen | {path for path, triggers in triggered.items() if not chosen.isdisjoint(triggers)}

    def walk(
        self,
        handle: Callable[[Target, Obstacle | None], JobReport | None],
        selected: Collection[str],
        workers: int,
        halt: threading.Event | None = None,
    ) -> list[JobReport]:
        roster = self.roster
        graph = {path: roster.prerequisites.get(path, []) for path in (*roster.targets, *roster.unreadable)}
        wanted = {path for path in selected if not self.named or path in self.named}
        obstacles: dict[str, Obstacle | None] = {}
        reports: dict[str, JobReport | None] = {}

        def visit(path: str) -> None:
            inherited = max(
                filter(None, map(obstacles.get, graph[path])), key=lambda item: item.is_failure, default=None
            )
            own = None
            if path in roster.unreadable:
                own = Obstacle(roster.name(path), "cannot be read", True)
            elif path in wanted:
                reports[path] = report = handle(roster.targets[path], inherited)
                own = self._obstacle(report, roster.targets[path]) if report else None
            elif path in selected and not self._flags.force and self._is_behind(roster.targets[path]):
                own = Obstacle(roster.name(path), "is not up to date and was not named", True)
            obstacles[path] = inherited if inherited and (inherited.is_failure or not own) else own

        order.in_order(visit, graph, wanted, workers, halt)
        return [report for report in reports.values() if report]

    def _is_behind(self, target: Target) -> bool:
        return decide.is_selected(self.want(target), self.entry(target), Flags())

    def _obstacle(self, report: JobReport, target: Target) -> Obstacle | None:
        is_held = report.result == "held" or (report.effect is not None and report.effect.kind == "held")
        if any(problem.severity == "error" for problem in report.problems) or (
            is_held and decide.has_failed(self.entry(target))
        ):
            return Obstacle(report.id, "has not succeeded", True)
        if report.result == "awaiting_promotion":
            return Obstacle(report.id, "awaits promotion", False)
        return Obstacle(report.id, "is held", False) if is_held else None

    def removals(self) -> list[Removal]:
        roster = self.roster
        circumstances = Circumstances(
            self.origin.repository, len(roster.targets), list(roster.unreadable), self._flags.allow_removals
        )
        return [] if self.named else decide_removals(list(roster.orphans(self.entries)), circumstances)

    def report(self, target: Target, want: Want) -> JobReport:
        """The job, with how it differs from its last attempt."""
        entry, report = self.entry(target), target.report()
        if not entry or not decide.is_known(entry):
            return replace(report, change="added", because=(target.job.jobspec,))
        because = changed_inputs(entry.supplied, want.supplied)
        if want.fingerprint != entry.fingerprint:
            because += (changed_inputs(entry.inputs, target.inputs) if entry.inputs else ()) or (target.job.jobspec,)
        fired = decide.fired_triggers(want, entry)
        because += tuple(name for name in fired if name != "trigger_files" or not because)
        return replace(report, change="changed" if because else "none", because=tuple(dict.fromkeys(because)))

    def refreshed(self, target: Target, want: Want) -> Entry:
        """The job's entry, as of this commit."""
        return describe(self.entry(target), target, want, self.origin)


def describe(entry: Entry | None, target: Target, want: Want, origin: Origin) -> Entry:
    return replace(
        entry or Entry(*target.address[:3], target.job.jobspec, "pending"),
        jobspec=target.job.jobspec,
        commit=origin.commit,
        repository=origin.repository,
        shape=want.shape,
        fingerprint=want.fingerprint,
        inputs=target.inputs if len(target.inputs) <= _MOST_INPUTS_KEPT else {},
        supplied=want.supplied,
        vars=target.public_flags,
        run_key=want.run_key,
        spec=want.spec,
        public_spec=want.public_spec,
        stop_options=stop_options(target.options),
    )


def removal_report(removal: Removal, env: str) -> JobReport:
    entry = removal.orphan.entry
    because = ("nomad-ci.toml",) if removal.orphan.fate == "deselected" else (entry.jobspec,)
    report = JobReport(entry.id, entry.namespace, env, entry.jobspec, change="removed", because=because)
    return report.with_problems(removal.problem) if removal.problem else report
