"""Holding what a deploy is about to do against the plans that people saw."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from nomad_ci.core.problems import Failure, Problem, warning
from nomad_ci.ledger.supplied import has_same_names
from nomad_ci.nomad.api import ClusterError
from nomad_ci.plan import saved
from nomad_ci.plan.jobs import drift
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.model import Change
from nomad_ci.plan.resources.decide import ResourceFacts
from nomad_ci.plan.saved import SavedPlan, Step
from nomad_ci.plan.world import ClusterWorld
from nomad_ci.render.target import JobTarget

Facts = TypeVar("Facts")


@dataclass(frozen=True)
class Review:
    """The plans to go by. `plans` takes the commit to look back to, and gives the newest first.

    A difference is an error, and holds the change, if the review `is_binding`. Otherwise it is only named.
    """

    plans: Callable[[str], Iterable[SavedPlan]]
    is_binding: bool

    def checked(self, world: ClusterWorld, change: Change[Facts]) -> Change[Facts]:
        if self.is_binding and change.decision.keeps_values and not self._shows_values(world, change):
            return change.instead(change.action, *change.decision.problems)  # or a later deploy would ship them
        if change.action not in ("submit", "stop") or _is_rotation_alone(change):
            return change
        try:
            problem = self._difference(world, change)
        except ClusterError:
            raise
        except Failure as error:  # a plan that cannot be read is no sign that there was none
            problem = error.problems[0]
        if not problem:
            return change
        if self.is_binding:
            return change.instead("hold", problem)
        return change.with_warnings(replace(problem, severity="warning"))

    def _shows_values(self, world: ClusterWorld, change: Change[Any]) -> bool:
        if not change.has_new_values:
            return True
        actual = saved.step_for(world, change)
        try:
            return any(step and _has_same_values(change, actual, step) for step in self._steps(world, change))
        except Failure:
            return False

    def _steps(self, world: ClusterWorld, change: Change[Any]) -> Iterator[Step | None]:
        """None stands for a plan that does not have the job or resource."""
        plans = self.plans(self._since(world, change))
        return saved.with_combined(plan.by_job.get((change.address.id, change.target.key)) for plan in plans)

    def _difference(self, world: ClusterWorld, change: Change[Any]) -> Problem | None:
        actual, reasons, has_plan = saved.step_for(world, change), [], False
        for step in self._steps(world, change):
            has_plan = True
            if step:
                reason = _unlike(world, change, actual, step)
                if not reason:
                    return None
                reasons.append(reason)
        if not has_plan and not self.is_binding:
            return None
        if reasons:
            reason = reasons[0]  # the newest plan that had it at all says the most
        else:
            reason = "it is not in the plan" if has_plan else "no plan for it could be found and read"
        if not self.is_binding:
            hint = "To hold such changes, set the Action's `require-reviewed-plan`."
            return warning("not-reviewed", f"this is not what was reviewed: {reason}", hint)
        commands = change.commands.for_all_jobs if change.action == "stop" else change.commands
        hint = f"See what it would do now with {commands.line('plan')}, and release it with {commands.line('deploy')}."
        return Problem("not-reviewed", f"it is held, as this is not what was reviewed: {reason}", hint)

    def _since(self, world: ClusterWorld, change: Change[Any]) -> str:
        """A change may have waited through several deploys. Only a binding review looks back that far."""
        if self.is_binding:
            return change.entry.latest.commit if change.entry and change.entry.is_known else ""
        if world.header and world.header.commit:
            return world.header.commit
        return world.run.origin.commit  # a first deploy covers one merge


def _unlike(world: ClusterWorld, change: Change[Any], actual: Step, step: Step) -> str | None:
    """How a change differs from a step that a plan has for it, if it does."""
    if step.region not in ("", actual.region) or step.namespace not in ("", actual.namespace):
        return "the plan had it in another namespace or region"
    if isinstance(change.target, JobTarget):
        return _job_unlike(world, change, change.target, actual, step)
    if isinstance(change.facts, ResourceFacts):
        return _resource_unlike(actual, step)
    return None if step.action == "stop" and step.purges == actual.purges else "the plan did not stop it in this way"


def _resource_unlike(actual: Step, step: Step) -> str | None:
    if step.inputs != actual.inputs:
        return "its spec has changed since the plan"
    if actual.edits and step.edits != actual.edits:
        return "it has edits in the cluster that the plan did not show"
    if step.action != "submit" or (step.exists and not actual.exists):
        return "the plan had another action for it"
    return None


def _job_unlike(
    world: ClusterWorld, change: Change[JobFacts], target: JobTarget, actual: Step, step: Step
) -> str | None:
    has_same_inputs = step.inputs in (actual.inputs, saved.committed_digest(target.inputs, target))
    if not has_same_inputs or not step.environment.items() <= actual.environment.items():
        return "its files or variables have changed since the plan"
    if not _has_same_values(change, actual, step):
        return "its `--var` values are not those of the plan"
    if set(actual.before).isdisjoint(step.before) and not _has_same_files(change):
        return "another version of it has been deployed since the plan"
    if actual.edited_index and not _shows_the_live_edits(world, change, target, step):
        return "it has been edited in the cluster since the plan"
    if not _has_same_action(change, actual, step):
        return "the plan had another action for it"
    return None


def _has_same_values(change: Change[Any], actual: Step, step: Step) -> bool:
    """Whether it makes the plan's changes to values, and no others. What was deployed meanwhile is neither's."""
    if not step.release:  # 0.2.0 kept them only in a digest
        return not actual.values or step.inputs == saved.committed_digest(change.job.inputs, change.job)
    wanted = change.job.release.vars
    return actual.values <= step.values and all(wanted.get(name) == new for name, _, new in step.values)


def _has_same_files(change: Change[Any]) -> bool:
    return change.entry is not None and change.entry.latest.fingerprint == change.fingerprint


def _has_new_secrets(change: Change[Any]) -> bool:
    """Whether new values of the secrets that it had could be all that makes it a new spec. No plan can show those."""
    decision, entry = change.decision, change.entry
    if not entry or not entry.is_known or decision.restamps or decision.launches:
        return False
    wanted, had = change.wanted.supplied, entry.latest.supplied
    return wanted != had and has_same_names(wanted, had)


def _is_rotation_alone(change: Change[Any]) -> bool:
    if not isinstance(change.facts, JobFacts) or change.facts.is_drifted:
        return False
    return _has_same_files(change) and _has_new_secrets(change)


def _has_same_action(change: Change[JobFacts], actual: Step, step: Step) -> bool:
    if step.action != "submit":
        return _has_new_secrets(change) and not change.wanted.is_one_shot
    if change.wanted.is_one_shot:  # it runs once, whether or not Nomad has collected its last run meanwhile
        return True
    if change.entry and change.entry.has_failed:  # a retry of the same change
        return True
    return (step.exists, step.restamps, step.launches) == (actual.exists, actual.restamps, actual.launches)


def _shows_the_live_edits(world: ClusterWorld, change: Change[JobFacts], target: JobTarget, step: Step) -> bool:
    """An autoscaler's count, or the same job under a new token, is a new version but no new edit."""
    live = change.facts.live
    if not live or step.edited_index == live.job_modify_index:
        return True
    if drift.is_reverted(change.entry, live, target.options):
        return True
    shown = drift.version_at(world.cluster, target.address, step.edited_index)
    return shown is not None and not drift.edited_keys(shown, live, target.options)
