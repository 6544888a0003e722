"""A plan as a report: what deploying would do, and which of it the change under review is responsible for."""

from collections.abc import Iterator
from dataclasses import replace

from nomad_ci.address import Address
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.store import Ledger
from nomad_ci.ledger.supplied import ENV_PREFIX
from nomad_ci.lock.model import Unreadable
from nomad_ci.plan import holding, saved, walk
from nomad_ci.plan.baseline import Baseline, Earlier
from nomad_ci.plan.model import Obstacle, Removal, Update
from nomad_ci.plan.planner import WORKERS, Planner
from nomad_ci.plan.removals import StopGate
from nomad_ci.plan.request import Request
from nomad_ci.problems import Problem, some_of
from nomad_ci.render.target import Target
from nomad_ci.results import Effect, JobReport, Outcome, Report
from nomad_ci.review import adoption, hazards, rows
from nomad_ci.review.preview import Preview
from nomad_ci.review.resources.explain import ResourceExplanation

OFFLINE_NOTE = (
    "Offline plan. Not checked: whether tasks restart, placement, live edits, and changes still waiting to deploy."
)
_RUN_TIME_CAUSES = ("vars.", ENV_PREFIX, "trigger_jobs.", "always")


def review(request: Request, ledger: Ledger | None) -> Report:
    """Without a ledger, the plan is an offline one and needs a base."""
    baseline = Baseline(request, ledger.entries if ledger else {})
    planner = Planner(request, ledger, baseline)
    return _Explanation(request, ledger, baseline, planner).report()


class _Explanation:
    """The rows and notes of one plan's report."""

    def __init__(self, request: Request, ledger: Ledger | None, baseline: Baseline, planner: Planner) -> None:
        self._request, self._ledger, self._baseline = request, ledger, baseline
        self._cluster = ledger.cluster if ledger else None
        self._observer, self._inventory, self._entries = planner.observer, planner.inventory, planner.entries
        self._plan = planner.plan()
        self._turns = walk.turns(self._plan)
        self._resources = ResourceExplanation(request, self._cluster, planner, self._plan, self._turns)
        self._rows: list[JobReport] = []
        self._steps: list[saved.Step] = []
        self._succeeding: set[Address] = set()

    def report(self) -> Report:
        request, plan = self._request, self._plan
        walk.walk(plan, self._entries, walk.Handlers(self._predict, self._resources.predict), WORKERS)
        self._rows += self._resources.rows
        self._rows += map(self._unreadable_row, plan.unreadable)
        gate = StopGate(request, self._inventory, self._entries, self._succeeding)
        self._rows += [self._removal_row(gate.pass_through(removal)) for removal in plan.removals]
        jobs = tuple(sorted(self._rows, key=lambda job: (job.backlog, job.name)))
        adopted = self._adopted()
        names = tuple(sorted(entry.address.name for entry in adopted))
        notes = (*self._opening_notes(names), *self._notes_on_run_time_inputs())
        warnings = (*self._ledger.warnings, *self._adoption_warnings(self._ledger, adopted)) if self._ledger else ()
        commit = request.head.tree.commit
        return Report("plan", jobs, warnings, notes, request.env, commit, saved_plan=self._saved(), adopted=names)

    def _saved(self) -> str:
        request = self._request
        project = self._ledger.owner.project if self._ledger else request.head.config.project or ""
        steps = tuple(sorted([*self._steps, *self._resources.steps], key=lambda step: (step.id, step.jobspec)))
        return saved.write(saved.SavedPlan(request.env, project, request.origin.commit, steps))

    def _predict(self, update: Update, obstacle: Obstacle | None) -> Outcome:
        """Assumes that every rollout succeeds."""
        address = update.address
        target, entry = self._inventory.targets[address], self._entries.get(address)
        render, commands = self._observer.render(target), self._inventory.commands(target)
        update_now, awaited = walk.behind(update, obstacle), self._resources.awaited_by(address)
        live = self._observer.live_job(address) if update.exists and update_now.decision.action == "submit" else None
        preview = Preview(update_now, render, entry, live, self._baseline, self._cluster, commands, awaited)
        row = rows.for_update(update, target, self._turns, self._baseline.changed_files(render, entry))
        row = self._attributed(row, target, preview.earlier)
        row = preview.add_to(row)
        if not obstacle and (clash := self._plan.clashes.get(address)):
            row = hazards.after_freeing_port(row, clash)
        if not obstacle:
            row = row.with_problems(*self._plan.warnings[address])
        row = hazards.in_the_row(row)
        assert row.effect
        is_beside_the_point = row.effect.kind == "nothing" and (row.change == "none" or row.backlog)
        if not is_beside_the_point or (row.change != "none" and update.decision.action == "submit"):
            self._rows.append(row)
        if row.effect.kind == "held":
            return Outcome("held", problems=update.decision.problems)
        if row.effect.kind == "fails":
            return Outcome("failed", problems=row.problems)
        if update.decision.action in ("nothing", "submit"):
            self._steps.append(saved.step_for(update, target, entry, self._reviewed_against(target, preview.earlier)))
        stays_dormant = update.decision.action == "nothing" and entry is not None and entry.state == "dormant"
        if not stays_dormant:
            self._succeeding.add(address)
        return Outcome("deployed")

    def _reviewed_against(self, target: Target, earlier: Earlier | None) -> Target | None:
        """The base may not have been deployed yet, and the plan must still hold once it has."""
        base = self._baseline.base
        if base and target.key in self._baseline.under_review and not (earlier and earlier.is_base):
            return base.targets.get(target.address)
        return earlier.render.target if earlier else None

    def _attributed(self, row: JobReport, target: Target, earlier: Earlier | None) -> JobReport:
        """Tells the change under review apart from the backlog: what the deploy would apply in any case."""
        under_review = self._baseline.under_review
        if difference := under_review.get(target.key):
            because = [*difference.because, *(name for name in row.because if name.startswith(_RUN_TIME_CAUSES))]
            base_is_deployed = earlier is not None and earlier.is_base and earlier.is_deployed
            if row.change == "changed" and not base_is_deployed:
                because += row.because
            return replace(row, change=difference.change, because=tuple(dict.fromkeys(because)))
        if not self._baseline.base:
            return row
        is_triggered = not under_review.keys().isdisjoint(self._inventory.triggers_of(target))
        is_asked_for = any(override.applies_to(target.job) for override in self._request.runtime.overrides)
        return replace(row, backlog=not is_triggered and not is_asked_for)

    def _unreadable_row(self, item: Unreadable) -> JobReport:
        base = self._baseline.base
        was_so_before = base is not None and base.unreadable.get(item.key) == item
        return replace(rows.for_unreadable(item), effect=Effect("fails", "cannot be read"), backlog=was_so_before)

    def _removal_row(self, removal: Removal) -> JobReport:
        row = rows.for_removal(removal, self._request, self._turns)
        if self._baseline.base:
            row = replace(row, backlog=removal.address not in self._baseline.base.targets)
        if removal.action == "hold":
            return replace(row, effect=Effect("held", "held; it would stop"))
        if not removal.stops:
            return replace(row, effect=Effect("released", "left running, no longer managed"))
        self._steps.append(saved.step_for_stop(removal))
        summary = "stops, and is purged" if removal.purges else "stops"
        row = replace(row, effect=Effect("stops", summary)).with_problems(hazards.STOP)
        if self._cluster and not self._cluster.outage_of(removal.address.region):
            return row.with_problems(*hazards.running_children(self._cluster, removal.entry))
        return row

    def _adopted(self) -> list[Entry]:
        """The jobs that the deploy would adopt and then leave alone."""
        entries = [adoptee.entry for adoptee in self._plan.groundwork.adoptees]
        base, head = self._request.base, self._request.head
        if not self._ledger and base and base.tree.read_lock() is None and head.tree.read_lock() is not None:
            entries = list(self._entries.values())  # offline, only the new lock shows that this is the first deploy
        with_rows = {row.key for row in self._rows}
        kept = [self._entries[entry.address] for entry in entries if entry.address in self._inventory.targets]
        return [entry for entry in kept if entry.key not in with_rows]

    def _adoption_warnings(self, ledger: Ledger, entries: list[Entry]) -> Iterator[Problem]:
        renders = [self._observer.render(self._inventory.targets[entry.address]) for entry in entries]
        yield from adoption.differing_in_detail(ledger.cluster, renders, entries, self._inventory)
        yield from adoption.not_running(entries, self._inventory)
        yield from (adoption.unproven(entry, self._inventory) for entry in entries if entry.latest.is_unproven)
        yield from adoption.not_compared(entries)

    def _opening_notes(self, adopted: tuple[str, ...]) -> Iterator[str]:
        kinds = {row.effect.kind for row in self._rows if row.effect and not row.is_resource}
        if adopted:
            yield adoption.note(adopted, has_others="adopted" in kinds)
        is_first = self._ledger is not None and not self._ledger.header
        if is_first and not self._request.base and kinds & {"restarts", "in_place", "scales", "updates"}:
            yield adoption.WITHOUT_BASE
        if self._ledger:
            yield from holding.notes(self._ledger.holds.current, self._request.env)
        else:
            yield OFFLINE_NOTE

    def _notes_on_run_time_inputs(self) -> list[str]:
        shown = {row.key for row in self._rows}
        others = [target for target in self._inventory.targets.values() if target.key not in shown]
        names = sorted(f"`{target.address.id}`" for target in others if target.has_run_time_inputs)
        if not names or not self._baseline.base:
            return []
        when = "only if it is given a new secret, `--var` or run-time file for them"
        return [f"The deploy would update these too, {when}: {some_of(names, 30)}."]
