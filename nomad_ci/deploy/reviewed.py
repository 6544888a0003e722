"""Holding what a deploy is about to do against the plans that people saw."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from nomad_ci.hints import Commands
from nomad_ci.ledger.entry import Entry
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.plan import drift, saved
from nomad_ci.plan.model import Removal
from nomad_ci.plan.observe import Observation
from nomad_ci.plan.resources.decide import Situation
from nomad_ci.plan.saved import SavedPlan, Step
from nomad_ci.problems import Failure, Problem
from nomad_ci.render.target import Target

_NOT_SHOWN = "it is not in the plan"


@dataclass(frozen=True)
class Review:
    """The plans to go by. `plans` takes the commit to look back to, and gives the newest first.

    A difference is an error, and holds the job, if the review `is_binding`. Otherwise it is only named.
    """

    plans: Callable[[str], Iterable[SavedPlan]]
    is_binding: bool
    last_deployed: str = ""  # the environment's commit before this run

    def of_update(
        self, cluster: Cluster, seen: Observation, target: Target, entry: Entry | None, commands: Commands
    ) -> Problem | None:
        check = _UpdateCheck(cluster, seen, target, entry)
        if check.is_rotation_alone:
            return None
        return self._verdict(check.actual, entry, check.difference_from, commands)

    def of_resource(self, situation: Situation) -> Problem | None:
        actual = saved.step_for_resource(situation, writes=True)

        def difference_from(step: Step) -> str | None:
            if step.inputs != actual.inputs:
                return "its spec has changed since the plan"
            if actual.edits and step.edits != actual.edits:
                return "it has edits in the cluster that the plan did not show"
            if step.action != "submit" or (step.exists and not actual.exists):
                return "the plan had another action for it"
            return None

        return self._verdict(actual, situation.entry, difference_from, situation.target.commands)

    def of_stop(self, removal: Removal, commands: Commands) -> Problem | None:
        actual = saved.step_for_stop(removal)

        def difference_from(step: Step) -> str | None:
            return None if step == actual else "the plan did not stop it in this way"

        return self._verdict(actual, removal.entry, difference_from, commands)

    def _verdict(
        self, actual: Step, entry: Entry | None, difference_from: Callable[[Step], str | None], commands: Commands
    ) -> Problem | None:
        try:
            return self._difference(actual, entry, difference_from, commands)
        except ClusterError:
            raise
        except Failure as error:  # a plan that cannot be read is no sign that there was none
            return replace(error.problems[0], severity="error" if self.is_binding else "warning")

    def _difference(
        self, actual: Step, entry: Entry | None, difference_from: Callable[[Step], str | None], commands: Commands
    ) -> Problem | None:
        reasons = []
        # A change may have waited through several deploys. Only a binding review is worth looking back that far for.
        since = self.last_deployed
        if self.is_binding:
            since = entry.latest.commit if entry and entry.is_known else ""
        for step in saved.with_combined(plan.by_job.get((actual.id, actual.jobspec)) for plan in self.plans(since)):
            reason = difference_from(step) if step else _NOT_SHOWN
            if not reason:
                return None
            reasons.append(reason)
        if not reasons and not self.is_binding:
            return None
        # The newest plan that had the job at all says the most.
        reason = min(reasons, key=lambda text: text == _NOT_SHOWN, default="no plan for it could be found and read")
        if not self.is_binding:
            hint = "To hold such changes, set the Action's `require-reviewed-plan`."
            return Problem("not-reviewed", f"this is not what was reviewed: {reason}", hint, severity="warning")
        hint = f"See what it would do now with {commands.line('plan')}, and release it with {commands.line('deploy')}."
        return Problem("not-reviewed", f"it is held, as this is not what was reviewed: {reason}", hint)


class _UpdateCheck:
    """One submission, to be held against the steps that plans have for its job."""

    def __init__(self, cluster: Cluster, seen: Observation, target: Target, entry: Entry | None) -> None:
        self._cluster, self._seen, self._target, self._entry = cluster, seen, target, entry
        self.actual = saved.step_for(seen.update, target, entry)

    @property
    def _has_new_secrets(self) -> bool:
        """Whether secrets could be all that makes it a new spec. No plan can show those."""
        decision, entry = self._seen.update.decision, self._entry
        if not entry or not entry.is_known or decision.restamps or decision.launches:
            return False
        return self._seen.update.wanted.supplied != entry.latest.supplied

    @property
    def is_rotation_alone(self) -> bool:
        has_same_files = self._entry is not None and self._entry.latest.fingerprint == self._target.fingerprint
        return has_same_files and self._has_new_secrets and not self.actual.edited_index

    def difference_from(self, step: Step) -> str | None:
        actual, entry = self.actual, self._entry
        inputs, before = actual.inputs, saved.last_fingerprint(entry)
        if step.inputs != inputs and entry and self._has_only_deployed_vars(entry):
            inputs, before = saved.without_vars(self._target, entry)  # as a plan without the cluster has them
        if step.inputs != inputs or not step.environment.items() <= actual.environment.items():
            return "its files or variables have changed since the plan"
        is_own_attempt = entry is not None and entry.latest.fingerprint == self._target.fingerprint
        if before not in step.before and not is_own_attempt:
            return "another version of it has been deployed since the plan"
        if actual.edited_index and not self._shows_the_live_edits(step):
            return "it has been edited in the cluster since the plan"
        if not self._has_same_action(step):
            return "the plan had another action for it"
        return None

    def _has_only_deployed_vars(self, entry: Entry) -> bool:
        return bool(entry.vars) and self._seen.update.wanted.vars == entry.latest.vars

    def _has_same_action(self, step: Step) -> bool:
        actual, wanted = self.actual, self._seen.update.wanted
        if step.action != "submit":
            return self._has_new_secrets and not wanted.is_one_shot
        if wanted.is_one_shot:  # it runs once, whether or not Nomad has collected its last run meanwhile
            return True
        if self._entry and self._entry.has_failed:  # a retry of the same change
            return True
        return (step.exists, step.restamps, step.launches) == (actual.exists, actual.restamps, actual.launches)

    def _shows_the_live_edits(self, step: Step) -> bool:
        """An autoscaler's count, or the same job under a new token, is a new version but no new edit."""
        live = self._seen.live
        if not live or step.edited_index == live.job_modify_index:
            return True
        if drift.is_reverted(self._entry, live, self._target.options):
            return True
        shown = drift.version_at(self._cluster, self._target.address, step.edited_index)
        return shown is not None and not drift.edited_keys(shown, live, self._target.options)
