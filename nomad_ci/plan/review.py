"""Holding what a deploy is about to do against the plans that people saw."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from nomad_ci.core.problems import Failure, Problem, warning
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

_NOT_SHOWN = "it is not in the plan"


@dataclass(frozen=True)
class Review:
    """The plans to go by. `plans` takes the commit to look back to, and gives the newest first.

    A difference is an error, and holds the change, if the review `is_binding`. Otherwise it is only named.
    """

    plans: Callable[[str], Iterable[SavedPlan]]
    is_binding: bool

    def checked(self, world: ClusterWorld, change: Change[Facts]) -> Change[Facts]:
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

    def _difference(self, world: ClusterWorld, change: Change[Any]) -> Problem | None:
        actual, reasons = saved.step_for(change), []
        plans = self.plans(self._since(world, change))
        for step in saved.with_combined(plan.by_job.get((actual.id, actual.jobspec)) for plan in plans):
            reason = _unlike(world, change, actual, step) if step else _NOT_SHOWN
            if not reason:
                return None
            reasons.append(reason)
        if not reasons and not self.is_binding:
            return None
        # The newest plan that had the job at all says the most.
        reason = min(reasons, key=lambda text: text == _NOT_SHOWN, default="no plan for it could be found and read")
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
    if isinstance(change.target, JobTarget):
        return _job_unlike(world, change, change.target, actual, step)
    if isinstance(change.facts, ResourceFacts):
        return _resource_unlike(actual, step)
    return None if step == actual else "the plan did not stop it in this way"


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
    entry = change.entry
    inputs, before = actual.inputs, saved.last_fingerprint(entry)
    if step.inputs != inputs and entry and entry.vars and change.wanted.vars == entry.latest.vars:
        inputs, before = saved.without_vars(target, entry)  # as a plan without the cluster has them
    if step.inputs != inputs or not step.environment.items() <= actual.environment.items():
        return "its files or variables have changed since the plan"
    if before not in step.before and not _has_same_files(change):
        return "another version of it has been deployed since the plan"
    if actual.edited_index and not _shows_the_live_edits(world, change, target, step):
        return "it has been edited in the cluster since the plan"
    if not _has_same_action(change, actual, step):
        return "the plan had another action for it"
    return None


def _has_same_files(change: Change[Any]) -> bool:
    return change.entry is not None and change.entry.latest.fingerprint == change.fingerprint


def _has_new_secrets(change: Change[Any]) -> bool:
    """Whether secrets could be all that makes a job a new spec. No plan can show those."""
    decision, entry = change.decision, change.entry
    if not entry or not entry.is_known or decision.restamps or decision.launches:
        return False
    return change.wanted.supplied != entry.latest.supplied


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
