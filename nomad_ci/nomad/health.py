"""The one definition of a job's health, for `deploy` and `status` alike. Pure.

It starts from what the job asks for, and counts only what is proved. What survives is never the measure.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from nomad_ci.core.problems import count_of
from nomad_ci.core.results import HIDDEN
from nomad_ci.nomad.allocation import Allocation, Culprit, find_culprit, unreplaced
from nomad_ci.nomad.job import Group, NomadJob
from nomad_ci.nomad.rollout import Deployment, Evaluation
from nomad_ci.nomad.scheduling import NodeCount, PlacementFailure

State = Literal[
    "healthy",  # all that it asks for is up
    "succeeded",  # all that it asks for ran to its end
    "registered",  # a periodic or parameterized job, which runs nothing itself
    "awaiting_promotion",
    "in_progress",  # Nomad is rolling it out, or it is in mid-run
    "degraded",  # short of what it asks for, which may yet mend by itself
    "broken",  # short, and nothing is under way that would mend that
    "failed",  # its rollout or its run has ended badly
    "unknown",
]

_TEMPLATE_ERROR = re.compile(r"(executing .*? at <.*?>:).*", re.DOTALL)


@dataclass(frozen=True)
class Evidence:
    """What the cluster says about one version of a job. `job` is the live one, which may be a later version."""

    job: NomadJob
    version: int
    evaluations: Sequence[Evaluation] = ()
    deployment: Deployment | None = None
    allocations: Sequence[Allocation] = ()
    all_deployments: Sequence[Deployment] | None = None  # None for a kind of job that has none
    nodes: dict[str, NodeCount] | None = None  # by group, for a system job; None if Nomad would not say
    was_stable: bool = False  # looked up only where a later version has replaced it
    counts_earlier_runs: bool = False  # Nomad takes some edits to a finished sysbatch job without a run

    @property
    def is_being_scheduled(self) -> bool:
        return any(evaluation.is_being_decided for evaluation in self.evaluations)


@dataclass(frozen=True)
class Health:
    """How a job is doing. `summary` is in our words; `causes` quote Nomad, and so may hold secrets."""

    state: State
    summary: str
    causes: tuple[str, ...] = ()
    culprit: Culprit | None = None
    up: tuple[Allocation, ...] = ()
    wanted: int = 0
    was_failed_by_hand: bool = False

    @property
    def is_vouched_for(self) -> bool:
        """Whether a deployment has already seen each allocation stay up."""
        return all(allocation.deployment_status.healthy for allocation in self.up)

    @property
    def explanation(self) -> str:
        parts = [self.summary, *self.causes]
        if self.culprit:
            parts.append(str(self.culprit))
        return "; ".join(filter(None, parts))

    def scrubbed(self, scrub: Callable[[str], str], *, fetches_secrets: bool) -> "Health":
        """As it may be shown. A template's error quotes its data, which `scrub` cannot know if a task fetched it."""
        culprit = self.culprit
        if culprit:
            events = culprit.events
            if fetches_secrets:
                events = [_TEMPLATE_ERROR.sub(rf"\1 {HIDDEN}", event) for event in events]
            culprit = culprit._replace(events=list(map(scrub, events)))
        return replace(self, causes=tuple(map(scrub, self.causes)), culprit=culprit)


def judge(evidence: Evidence) -> Health:
    job, deployment = evidence.job, evidence.deployment
    if deployment and deployment.status != "successful":
        return _of_rollout(evidence, deployment)
    if evidence.is_being_scheduled and (job.shape.is_parent or job.shape.is_one_shot):
        return Health("in_progress", "being scheduled")
    if job.shape.is_one_shot:
        return _of_run(evidence)
    if job.is_stopped:
        return Health("failed", "it was stopped before it was healthy")
    if job.shape.is_parent:
        return Health("registered", "registered")
    if job.version != evidence.version and not deployment and not evidence.was_stable:
        return Health("failed", "another version replaced it")
    return _of_service(evidence)


def _of_rollout(evidence: Evidence, deployment: Deployment) -> Health:
    """For a deployment that has not succeeded."""
    ours = [item for item in evidence.allocations if item.job_version == evidence.version]
    placement, culprit = _placement(_placement_failures(evidence)), find_culprit(ours)
    if deployment.status in ("failed", "cancelled"):
        reason = deployment.status_description[:1].lower() + deployment.status_description[1:]
        return Health("failed", reason, placement, culprit, was_failed_by_hand=deployment.was_failed_by_hand)
    if deployment.awaits_promotion and _has_all_but_promotion(evidence.job, deployment, ours):
        return Health("awaiting_promotion", deployment.progress)
    return Health("in_progress", deployment.progress, placement, culprit)


def _has_all_but_promotion(job: NomadJob, deployment: Deployment, ours: list[Allocation]) -> bool:
    """The canaries must still be up, and a group that has none must have rolled out in full."""
    for group in job.groups:
        progress = deployment.groups.get(group.name)
        if progress and min(progress.healthy_allocs, len(up_in(group, ours))) < progress.wanted_now:
            return False
    return True


def up_in(group: Group, allocations: Iterable[Allocation]) -> list[Allocation]:
    return [item for item in allocations if item.task_group == group.name and item.is_up(group)]


def _of_service(evidence: Evidence) -> Health:
    """For a service or system job with no rollout under way."""
    job = evidence.job
    ours = [item for item in evidence.allocations if item.job_version >= evidence.version]
    up: list[Allocation] = []
    wanted, short = 0, set()
    for group in job.groups:
        found = up_in(group, ours)
        asked = _asked_of(evidence, group, ours, len(found))
        up += found[:asked]
        wanted += asked
        if len(found) < asked:
            short.add(group.name)
    runs_nowhere = job.shape.is_per_node and not wanted and any(job.counts.values())
    if short or runs_nowhere:
        return _of_shortfall(evidence, [item for item in ours if item.task_group in short], tuple(up), wanted)
    summary = f"{len(up)}/{wanted} healthy"
    if not evidence.deployment:
        summary = f"{count_of(len(up), 'allocation')} running"
    return Health("healthy", summary, up=tuple(up), wanted=wanted)


def _asked_of(evidence: Evidence, group: Group, ours: list[Allocation], up: int) -> int:
    """How many allocations of the group there should be."""
    if not evidence.job.shape.is_per_node:
        return group.count
    if evidence.nodes is not None:
        nodes = evidence.nodes.get(group.name, NodeCount())
        return max(nodes.eligible, up + nodes.full)
    # Without Nomad's count: each node that it was placed on or would not fit, and at least one.
    placed = {item.node_id for item in ours if item.task_group == group.name and item.is_wanted}
    failure = _placement_failures(evidence).get(group.name)
    if failure:
        return len(placed) + failure.full_nodes
    return max(len(placed), group.count)


def _of_shortfall(evidence: Evidence, suspects: list[Allocation], up: tuple[Allocation, ...], wanted: int) -> Health:
    """`suspects` are the allocations of the groups that are short."""
    is_per_node = evidence.job.shape.is_per_node
    current = [item for item in unreplaced(suspects, per_node=is_per_node) if item not in up]
    causes = (*_placement(_placement_failures(evidence)), *_fates(current))
    summary = f"{len(up)}/{wanted} running" if wanted else "it runs nowhere"
    state: State = "degraded"
    if any(item.client_status == "failed" for item in current):
        state, summary = "broken", f"an allocation failed, leaving {summary}"
    elif is_per_node and not _is_on_its_way(evidence, up):
        state = "broken"
    return Health(state, summary, causes, find_culprit(current), up, max(wanted, 1))


def _is_on_its_way(evidence: Evidence, up: tuple[Allocation, ...]) -> bool:
    """Whether a system job is still being placed, started or updated."""
    if any(evaluation.status == "pending" for evaluation in evidence.evaluations):
        return True
    return any(item.is_active and item not in up for item in evidence.allocations)


def _of_run(evidence: Evidence) -> Health:
    """For a batch or sysbatch job."""
    job = evidence.job
    ours = _allocations_of_run(evidence)
    failures = _placement_failures(evidence)
    finished, unfinished, wanted = _count_runs(job, ours, failures)
    is_live = job.version == evidence.version
    if is_live and not job.is_dead:
        running = sum(item.is_active for item in ours)
        return Health("in_progress", f"{running} running", _placement(failures), find_culprit(unfinished))
    if finished >= wanted:
        return Health("succeeded", "ran to completion", wanted=wanted)
    if job.is_stopped:
        return Health("failed", "it was stopped before it finished")
    if unfinished:
        summary = "its run failed" if wanted == 1 else f"only {finished} of its {wanted} allocations ran to completion"
        return Health("failed", summary, _fates(unfinished), find_culprit(unfinished))
    if not is_live:
        return Health("failed", "another version replaced it")
    if failures:
        return Health("failed", "it did not run", _placement(failures))
    if job.shape.is_per_node and not ours and evidence.evaluations:
        return Health("failed", "it did not run", (PlacementFailure().reason,))
    return Health("unknown", "its run is forgotten")


def _allocations_of_run(evidence: Evidence) -> list[Allocation]:
    version = evidence.version
    if evidence.counts_earlier_runs and evidence.job.shape.is_per_node and not _placement_failures(evidence):
        version = max((item.job_version for item in evidence.allocations), default=version)
    return [item for item in evidence.allocations if item.job_version == version]


def _count_runs(
    job: NomadJob, ours: list[Allocation], failures: dict[str, PlacementFailure]
) -> tuple[int, list[Allocation], int]:
    """How many allocations finished, those that did not and were not replaced, and how many had to."""
    finished, unfinished, wanted = 0, [], 0
    for group in job.groups:
        current = unreplaced((item for item in ours if item.task_group == group.name), per_node=job.shape.is_per_node)
        undone = [item for item in current if not item.has_finished(group)]
        asked = group.count
        if job.shape.is_per_node:
            asked = len(current) + failures.get(group.name, PlacementFailure()).full_nodes
        finished += min(len(current) - len(undone), asked)
        unfinished += undone
        wanted += asked
    if not wanted and any(job.counts.values()):  # a sysbatch job must run somewhere
        wanted = 1
    return finished, unfinished, wanted


def _placement_failures(evidence: Evidence) -> dict[str, PlacementFailure]:
    """By group, as of the scheduler's last word on the job."""
    if evidence.nodes is not None:
        return {name: nodes.failure for name, nodes in evidence.nodes.items() if nodes.failure}
    finished = [item for item in evidence.evaluations if item.status == "complete"]
    if not finished:
        return {}
    return dict(max(finished, key=lambda item: item.modify_index).placement_failures)


def _placement(failures: dict[str, PlacementFailure]) -> tuple[str, ...]:
    return tuple(f"group `{name}` cannot be placed: {failure.reason}" for name, failure in failures.items())


def _fates(allocations: list[Allocation]) -> tuple[str, ...]:
    by_fate = {item.fate: item for item in allocations if item.fate}
    return tuple(f"allocation {item.id[:8]}: {fate}" for fate, item in by_fate.items())
