"""The rows that a plan has for resources."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from nomad_ci.address import VOLUME_KINDS, Address
from nomad_ci.lock.diff import diff_resources
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.resource_api import ResourceApi
from nomad_ci.plan import saved, walk
from nomad_ci.plan.model import Obstacle, Plan, Provision, ResourceAction
from nomad_ci.plan.planner import Planner
from nomad_ci.plan.request import Request
from nomad_ci.plan.resources.decide import Situation
from nomad_ci.plan.resources.observe import Sight
from nomad_ci.plan.resources.targets import ResourceTarget, take_resources
from nomad_ci.problems import Problem, some_of, warning
from nomad_ci.resources.fields import Data
from nomad_ci.resources.protocol import MANAGEMENT
from nomad_ci.results import Delta, Effect, JobReport, Outcome
from nomad_ci.review.resources import rows, values

_EFFECTS: dict[ResourceAction, Effect] = {
    "nothing": Effect("nothing", "no effect; the cluster already has it"),
    "adopt": Effect("adopted", "adopted as it is"),
    "follow": Effect("resumes", "waits for it to be ready"),
    "create": Effect("creates", "is created"),
    "update": Effect("in_place", "is updated in place"),
    "hold": Effect("held", "held"),
    "block": Effect("held", "held"),
    "fail": Effect("fails", "fails"),
}


class ResourceExplanation:
    """The resources' rows and saved steps, gathered as a plan is walked."""

    def __init__(
        self, request: Request, cluster: Cluster | None, planner: Planner, plan: Plan, turns: Mapping[Address, int]
    ) -> None:
        self._request, self._cluster, self._plan, self._turns = request, cluster, plan, turns
        self._sights, self._at_base = planner.sights, planner.resources.at_base
        self._written = {node for node, provision in plan.provisions.items() if provision.writes}
        self._under_review: dict[str, tuple[str, ...]] = {}
        if request.base:
            found = diff_resources(request.base.lock, request.head.lock)
            self._under_review = {
                item.resource.path: item.because for item in found if item.resource.env == request.env
            }
        self.rows = list(self._release_rows())
        self.steps: list[saved.Step] = []

    def awaited_by(self, job: Address) -> list[Sight]:
        """What the job needs, and this plan is to create or update."""
        return [self._sights[node] for node in self._plan.prerequisites[job] if node in self._written]

    def predict(self, planned: Provision, obstacle: Obstacle | None) -> Obstacle | None:
        sight, provision = self._sights[planned.address], walk.provision_behind(planned, obstacle)
        situation, target = sight.situation, sight.situation.target
        row = self._attributed(rows.for_provision(situation, self._turns.get(planned.address, 0)), target)
        problems = list(provision.problems)
        if provision.action == "block":  # in a plan, nothing has failed yet
            problems = [replace(problem, severity="warning") for problem in problems]
        if provision.action != "fail":
            row = self._with_differences(row, planned, situation)
            problems += [*rows.warnings(provision, situation), *self._caveats(provision, sight)]
            self.steps.append(saved.step_for_resource(situation, writes=provision.writes))
        row = replace(row, effect=_effect(provision, situation)).with_problems(*values.scrubbed(target, problems))
        if provision.action != "nothing" or row.problems or (row.change != "none" and not row.backlog):
            self.rows.append(row)
        return walk.obstacle_of(
            provision, target.address, target.path, Outcome("deployed", problems=provision.problems)
        )

    def _attributed(self, row: JobReport, target: ResourceTarget) -> JobReport:
        if not self._request.base:
            return row
        if target.resource.problems:
            before = self._at_base.get(target.node)
            return replace(row, backlog=before is not None and before.resource == target.resource)
        if target.path not in self._under_review:
            return replace(row, backlog=True)
        change: Delta = "changed" if target.node in self._at_base else "added"
        return replace(row, change=change, because=self._under_review[target.path])

    def _with_differences(self, row: JobReport, provision: Provision, situation: Situation) -> JobReport:
        target = situation.target
        if provision.action == "create" or (not situation.live and not situation.has_existed):
            fields, diffs = values.outline(target)
        elif not provision.labels:
            return row
        elif situation.live:
            not_from_git = situation.live_edits if situation.has_existed else provision.labels
            fields, diffs = values.differences(target, situation.live.data, provision.labels, not_from_git)
        else:
            fields, diffs = values.differences(target, self._as_git_had_it(situation), provision.labels, ())
        return replace(row, fields=fields, diffs=diffs)

    def _as_git_had_it(self, situation: Situation) -> Data:
        """That stands for what the plan cannot read. It is empty if git no longer has it."""
        request, address = self._request, situation.target.address
        deployed = situation.entry.deployed if situation.entry else None
        old = self._at_base.get(address)
        is_deployed = old is not None and deployed is not None and old.record.fingerprint == deployed.fingerprint
        if deployed and not is_deployed and request.workspace.repository.obtain(deployed.commit):
            snapshot = request.workspace.earlier(deployed.commit, request.head)
            old = take_resources(snapshot, request.env, request.runtime, {}).get(address) or old
        return old.spec.data if old else {}

    def _caveats(self, provision: Provision, sight: Sight) -> Iterator[Problem]:
        target = sight.situation.target
        if not provision.writes:
            return
        is_a_volume = target.address.kind in VOLUME_KINDS
        if provision.action == "create" and is_a_volume:
            yield from self._about_earlier_data()
        needs = target.driver.write(target.spec, sight.situation.live).needs
        if self._cluster and needs == MANAGEMENT and ResourceApi(self._cluster, target.address).lacks_management():
            unseen = ", so the plan could not read what the cluster has" if sight.blindness else ""
            message = f"deploying it takes a management token, and this plan's is not one{unseen}"
            yield warning("not-checked", message, "Make sure that the deploy has one, or it fails with what needs it.")
        elif sight.blindness:
            message = f"the plan could not read what the cluster has: {sight.blindness.message}"
            yield warning("not-checked", message, f"{sight.blindness.hint} The deploy needs {needs}.")

    def _about_earlier_data(self) -> Iterator[Problem]:
        """A volume that is made as another is released may be meant as the same one."""
        left = [release.entry.address for release in self._plan.releases]
        if names := some_of(address.name for address in left if address.kind in VOLUME_KINDS):
            message = f"this is a new volume, without the data of the {names} that the change lets go of"
            yield warning("missing-volume", message, "To keep a volume's data, keep its name and namespace.")

    def _release_rows(self) -> Iterator[JobReport]:
        for release in self._plan.releases:
            address = release.entry.address
            row = rows.for_release(release, self._request.env, self._turns[address])
            is_backlog = self._request.base is not None and address not in self._at_base
            yield replace(row, effect=Effect("released", "left as it is, no longer managed"), backlog=is_backlog)


def _effect(provision: Provision, situation: Situation) -> Effect:
    effect, target = _EFFECTS[provision.action], situation.target
    if provision.action == "update":
        return effect._replace(summary=rows.with_kept_copy(effect.summary, situation))
    if provision.action != "create":
        return effect
    words = "is registered" if target.driver.write(target.spec, None).registers else "is created"
    if not situation.is_seen:
        words += ", or adopted if it exists"
    return effect._replace(summary=words)
