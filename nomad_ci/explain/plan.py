"""A plan as a report: what deploying would do, and which of it the change under review is responsible for."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import Problem, warning
from nomad_ci.core.results import Delta, Effect, JobReport, Report
from nomad_ci.explain import adoption, hazards, resources, rows
from nomad_ci.explain.preview import JobPreview
from nomad_ci.ledger.entry import Entries, Entry
from nomad_ci.ledger.supplied import ENV_PREFIX
from nomad_ci.lock.diff import diff_resources
from nomad_ci.lock.model import Unreadable
from nomad_ci.plan import blockers, holding, saved
from nomad_ci.plan.baseline import Earlier
from nomad_ci.plan.jobs.checking import JobChecks
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.jobs.removals import Removal
from nomad_ci.plan.loop import reconcile
from nomad_ci.plan.model import Blocker, Change, Outcome, Plan
from nomad_ci.plan.planner import WORKERS, make_plan
from nomad_ci.plan.resources.decide import ResourceFacts
from nomad_ci.plan.world import World
from nomad_ci.render.target import JobTarget

_RUN_TIME_CAUSES = ("vars.", ENV_PREFIX, "trigger_jobs.", "always")


def explain(world: World) -> Report:
    run, plan = world.run, make_plan(world)
    predictor, table = _Predictor(world, plan), list[JobReport]()

    def add_row(change: Change[Any], outcome: Outcome) -> None:
        row = rows.row_for(change, outcome, plan.turns.get(change.target.node, 0))
        row = replace(row, backlog=predictor.is_backlog(change))
        if run.base:
            row = replace(row, problems=tuple(map(holding.for_a_reviewer, row.problems)))
        if _is_worth_a_row(change, row):
            table.append(row)

    reconcile(run, plan, predictor, add_row, workers=WORKERS)
    table += [_unreadable_row(world, item) for item in plan.inventory.unreadable.values()]
    table.sort(key=lambda row: (row.backlog, row.name))

    adopted = _adopted(plan, table)
    names = tuple(sorted(entry.address.name for entry in adopted))
    steps = tuple(sorted(predictor.steps, key=lambda step: (step.id, step.jobspec)))
    return Report(
        "plan",
        tuple(table),
        (*_behind_its_base(world), *world.warnings, *adoption.in_a_plan(world, adopted, plan.inventory)),
        tuple(_notes(world, plan, table, names)),
        run.env,
        run.head.tree.commit,
        saved_plan=saved.write(saved.SavedPlan(run.env, world.owner.project, run.origin.commit, steps)),
        adopted=names,
    )


class _Predictor:
    """What says how each change would go, if every rollout succeeds. `steps` are those of the saved plan."""

    def __init__(self, world: World, plan: Plan) -> None:
        self._world, self._plan, self._baseline = world, plan, world.baseline
        self._checks = JobChecks(world, plan)
        self.steps: list[saved.Step] = []

    @property
    def entries(self) -> Entries:
        return self._plan.entries

    def would_go_ahead(self, planned: Change[Any]) -> bool:
        return planned.action in ("submit", "resume")

    def carry_out(self, planned: Change[Any], blocker: Blocker | None) -> tuple[Change[Any], Outcome]:
        change = blockers.behind(planned, blocker, self._world.run)
        if change.action == "block":  # in a plan, nothing has failed yet
            change = change.instead("hold", *(replace(item, severity="warning") for item in change.decision.problems))
        if isinstance(change.facts, JobFacts):
            return self._job(change, is_blocked=blocker is not None)
        if isinstance(change.facts, ResourceFacts):
            if change.action != "fail":
                self.steps.append(saved.step_for(self._world, change))
            return self._attributed_resource(change), resources.predict(self._world, self._plan, change)
        return change, self._removal(change)

    def _job(self, change: Change[JobFacts], *, is_blocked: bool) -> tuple[Change[Any], Outcome]:
        plan, target = self._plan, change.job
        needed = [plan.changes[node] for node in plan.prerequisites[change.address] if node in plan.changes]
        awaited = [other for other in needed if other.address.is_resource and other.action == "submit"]
        preview = JobPreview(self._world, self._checks, change, awaited)
        outcome = preview.outcome()
        if not is_blocked:
            if holders := plan.port_holders.get(change.address):
                outcome = hazards.after_freeing_port(outcome, holders)
            outcome = outcome.with_problems(*change.warnings)
        if outcome.result == "deployed" and change.action in ("nothing", "submit"):
            self.steps.append(saved.step_for(self._world, change, self._reviewed_against(target, preview.earlier)))
        return self._attributed_job(change, preview.earlier), hazards.in_the_summary(outcome)

    def _removal(self, change: Removal) -> Outcome:
        if change.waits:
            return replace(Outcome.of_waiting(change), effect=Effect("held", "held; it would stop"))
        if change.action == "release":
            left = "left as it is" if change.address.is_resource else "left running"
            return Outcome("released", effect=Effect("released", f"{left}, no longer managed"))
        self.steps.append(saved.step_for(self._world, change))
        effect = Effect("stops", "stops, and is purged" if change.decision.purges else "stops")
        lost = self._checks.lost_services(change, self._world.live_job(change.address), set())
        problems = (hazards.STOP, *self._world.running_children(change.facts.entry), *lost)
        return Outcome("stopped", problems=problems, effect=effect)

    def _reviewed_against(self, target: JobTarget, earlier: Earlier | None) -> JobTarget | None:
        """The base may not have been deployed yet, and the plan must still hold once it has."""
        base = self._baseline.base
        is_under_review = target.key in self._baseline.under_review and not target.is_kept_at_its_commit
        if base and is_under_review and not (earlier and earlier.is_base):
            return base.targets.get(target.address)
        return earlier.rendered.target if earlier else None

    def _attributed_job(self, change: Change[JobFacts], earlier: Earlier | None) -> Change[JobFacts]:
        """For a job that is under review, the causes are those since the base."""
        difference = self._baseline.under_review.get(change.target.key)
        if not difference or change.job.is_kept_at_its_commit:
            return change
        because = [*difference.because, *(name for name in change.because if name.startswith(_RUN_TIME_CAUSES))]
        base_is_deployed = earlier is not None and earlier.is_base and earlier.is_deployed
        if change.delta == "changed" and not base_is_deployed:
            because += change.because
        return replace(change, delta=difference.change, because=tuple(dict.fromkeys(because)))

    def _attributed_resource(self, change: Change[ResourceFacts]) -> Change[ResourceFacts]:
        base, because = self._baseline.base, self._resources_under_review.get(change.target.key)
        if not base or because is None or change.facts.target.resource.problems:
            return change
        delta: Delta = "changed" if change.target.node in base.resources else "added"
        return replace(change, delta=delta, because=because)

    @computed_once
    def _resources_under_review(self) -> dict[str, tuple[str, ...]]:
        run = self._world.run
        found = diff_resources(run.base.lock, run.head.lock) if run.base else ()
        return {item.resource.path: item.because for item in found if item.resource.env == run.env}

    def is_backlog(self, change: Change[Any]) -> bool:
        """Whether the deploy would apply it in any case, whatever became of the change under review."""
        base, target, under_review = self._baseline.base, change.target, self._baseline.under_review
        if not base or self._world.run.options.vars_only:
            return False
        if isinstance(target, JobTarget):
            if target.has_new_values or self._world.run.runtime.gives_values_to(target.job):
                return False
            causes = (target.key, *self._plan.inventory.triggers_of(target))
            return under_review.keys().isdisjoint(causes)
        if not isinstance(change.facts, ResourceFacts):
            return change.address not in base.targets and change.address not in base.resources
        resource = change.facts.target.resource
        if resource.problems:
            return target.node in base.resources and base.resources[target.node].resource == resource
        return target.key not in self._resources_under_review


def _behind_its_base(world: World) -> Iterator[Problem]:
    run = world.run
    base = run.base.tree.commit if run.base else None
    if base and world.ancestry.has_forked_before(base):
        message = f"the branch is behind `{run.options.base}`, so this plan shows what was merged there since as undone"
        yield warning("behind", message, "Merge that into the branch, or rebase it, and plan again.")


def _is_worth_a_row(change: Change[Any], row: JobReport) -> bool:
    if not row.effect or row.effect.kind != "nothing" or (row.is_resource and row.problems):
        return True
    if row.change == "none":
        return False
    return change.action == "submit" or not row.backlog


def _unreadable_row(world: World, item: Unreadable) -> JobReport:
    base = world.baseline.base
    was_so_before = base is not None and base.unreadable.get(item.key) == item
    return replace(rows.row_for_unreadable(item), effect=Effect("fails", "cannot be read"), backlog=was_so_before)


def _adopted(plan: Plan, table: list[JobReport]) -> list[Entry]:
    """The jobs that the deploy would adopt and then leave alone."""
    with_rows = {row.key for row in table}
    addresses = [adoptee.entry.address for adoptee in plan.ledger_updates.adoptees]
    entries = [plan.entries[address] for address in addresses if address in plan.inventory.targets]
    return [entry for entry in entries if entry.key not in with_rows and not adoption.runs_as_head(entry, plan)]


def _notes(world: World, plan: Plan, table: list[JobReport], adopted: tuple[str, ...]) -> Iterator[str]:
    kinds = {row.effect.kind for row in table if row.effect and not row.is_resource}
    if adopted:
        yield adoption.note(adopted, has_others="adopted" in kinds)
    if world.is_first_deploy and not world.run.base and kinds & {"restarts", "in_place", "scales", "updates"}:
        yield adoption.WITHOUT_BASE
    yield from world.notes
