"""Following one version of one job until it has succeeded, failed, or run out of time."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from nomad_ci.address import Address
from nomad_ci.config.settings import JobOptions
from nomad_ci.nomad import rollout
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.job import NomadJob
from nomad_ci.nomad.rollout import Allocation, Culprit, Deployment, Evaluation
from nomad_ci.problems import count_of

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_STEADY_SECONDS = 3  # how long tasks must stay up where Nomad has no deployment to judge them
_PATIENCE_SECONDS = 5  # with a cluster that has stopped answering
_LOG_LINES = 10

Tell = Callable[[str, bool], None]  # takes how the job is doing, and whether that quotes Nomad


class Halted(Exception):
    """The run is ending. The ledger says how far it got."""


class Health(NamedTuple):
    """How a job was doing when the watch ended."""

    state: Literal["deployed", "awaiting_promotion", "failed", "unknown", "timed_out"]
    detail: str


class Watch:
    """Polls one job. Its timeout runs from the moment that this is made."""

    def __init__(
        self, cluster: Cluster, address: Address, options: JobOptions, tell: Tell, halt: threading.Event
    ) -> None:
        self.address = address
        self._cluster, self._options, self._tell, self._halt = cluster, options, tell, halt
        self._deadline = time.monotonic() + options.timeout_seconds
        self._steady_since: tuple[object, float] | None = None
        self._state = "registered"
        self._evaluations: list[Evaluation] = []

    def _polls(self) -> Iterator[None]:
        pause = _FIRST_PAUSE
        while True:
            yield
            if time.monotonic() > self._deadline:
                return
            if self._halt.wait(pause):
                raise Halted
            pause = min(pause * 1.25, _LONGEST_PAUSE)

    def _note(self, state: str, placement: str = "") -> None:
        self._state = state + placement
        self._tell(self._state, bool(placement))

    def until_scheduled(self) -> bool:
        """Waits until the scheduler is done with the job."""
        return any(not self._is_being_scheduled() for _ in self._polls())

    def until_idle(self) -> bool:
        """Waits until the scheduler is done with the job, and none of it runs."""
        for _ in self._polls():
            if self._is_being_scheduled():
                continue
            if not any(item.is_active for item in self._cluster.allocations(self.address)):
                return True
            self._note("waiting for its current run to finish")
        return False

    def until_settled(self, version: int, created: int, *, promote: bool) -> Health:
        last_answer = time.monotonic()
        for _ in self._polls():
            try:
                if health := self._look(version, created, promote):
                    return health
                last_answer = time.monotonic()
            except ClusterError as error:
                if error.is_refusal or time.monotonic() - last_answer > _PATIENCE_SECONDS:
                    raise
        return Health(
            "timed_out", f"still not done after {self._options.timeout}: {self._state}{self._events(version)}"
        )

    def _look(self, version: int, created: int, promote: bool) -> Health | None:
        is_being_scheduled = self._is_being_scheduled()
        job = self._cluster.job(self.address)
        if not job or (created and job.create_index != created):
            return Health("unknown", "it is gone from the cluster")
        if not job.shape.is_one_shot:
            ours = [item for item in self._cluster.deployments(self.address) if item.job_version == version]
            if ours:
                return self._judge_deployment(max(ours, key=lambda item: item.create_index), promote)
        if is_being_scheduled:
            return None
        if job.shape.is_parent:
            return Health("deployed", "registered")
        everything = self._cluster.allocations(self.address)
        allocations = rollout.current_allocations([item for item in everything if item.job_version >= version])
        if job.shape.is_one_shot:
            return self._judge_run(job, version, allocations)
        if job.version != version and not job.is_stopped:
            return self._judge_replaced(version)
        is_outdated = any(item.job_version < version and item.is_active for item in everything)
        return self._judge_allocations(job, allocations, is_outdated=is_outdated)

    def _judge_replaced(self, version: int) -> Health:
        """For a version whose deployment has been collected."""
        if any(item.version == version and item.is_stable for item in self._cluster.versions(self.address)):
            return Health("deployed", "healthy")
        return Health("failed", "another version replaced it")

    def _judge_deployment(self, deployment: Deployment, promote: bool) -> Health | None:
        if deployment.status == "successful":
            return Health("deployed", deployment.progress)
        if deployment.status in ("failed", "cancelled"):
            reason = deployment.status_description[:1].lower() + deployment.status_description[1:]
            return Health("failed", f"{reason}{self._placement()}{self._events(deployment.job_version)}")
        if deployment.awaits_promotion:
            if not promote:
                return Health("awaiting_promotion", deployment.progress)
            self._promote(deployment)
        self._note(deployment.progress, self._placement())
        return None

    def _promote(self, deployment: Deployment) -> None:
        try:
            self._cluster.promote(self.address, deployment.id)
        except ClusterError as error:  # it may have gone through all the same; the next look will tell
            if error.is_refusal and error.problem.code == "forbidden":
                raise

    def _judge_run(self, job: NomadJob, version: int, allocations: list[Allocation]) -> Health | None:
        is_complete = all(item.client_status == "complete" for item in allocations)
        placement = self._placement()
        if not job.is_dead and not job.is_stopped:
            self._note(f"{sum(item.is_active for item in allocations)} running", placement)
            return None
        if job.is_stopped and not (allocations and is_complete):
            return Health("failed", "it was stopped before it finished")
        if not allocations and placement:
            return Health("failed", f"it did not run{placement}")
        if not allocations and any(job.counts.values()):
            return Health("unknown", "its run is forgotten")
        if is_complete:
            return Health("deployed", "ran to completion")
        return Health("failed", f"its run failed{self._events(version)}")

    def _judge_allocations(self, job: NomadJob, allocations: list[Allocation], *, is_outdated: bool) -> Health | None:
        """For system jobs on older clusters, and services that turn deployments off."""
        if job.is_stopped:
            return Health("failed", "it was stopped before it was healthy")
        if any(item.client_status == "failed" for item in allocations):
            return Health("failed", f"an allocation failed{self._events(job.version)}")
        wanted = max(len(allocations), 1) if job.shape.is_per_node else sum(job.counts.values())
        running = [item for item in allocations if item.client_status == "running"]
        placement = self._placement() if len(running) < wanted else ""
        if job.shape.is_per_node and not allocations and placement:
            return Health("failed", f"it runs nowhere{placement}")
        self._note(f"{len(running)}/{wanted} running", placement)
        if len(running) < wanted or is_outdated:
            self._steady_since = None
            return None
        if wanted and not self._has_stayed_up(running):
            return None
        return Health("deployed", f"{count_of(len(running), 'allocation')} running")

    def _has_stayed_up(self, running: list[Allocation]) -> bool:
        restarts = sorted((item.id, state.restarts) for item in running for state in item.task_states.values())
        if not self._steady_since or self._steady_since[0] != restarts:
            self._steady_since = (restarts, time.monotonic())
        return time.monotonic() - self._steady_since[1] >= _STEADY_SECONDS

    def _is_being_scheduled(self) -> bool:
        self._evaluations = self._cluster.evaluations(self.address)
        return any(item.is_being_decided for item in self._evaluations)

    def _placement(self) -> str:
        finished = [item for item in self._evaluations if item.status == "complete"]
        if not finished:
            return ""
        failures = max(finished, key=lambda item: item.modify_index).placement_failures
        return "".join(f"; group `{name}` cannot be placed: {failure.reason}" for name, failure in failures.items())

    def _culprit(self, version: int) -> Culprit | None:
        return rollout.find_culprit(
            item for item in self._cluster.allocations(self.address) if item.job_version == version
        )

    def _events(self, version: int) -> str:
        culprit = self._culprit(version)
        if not culprit:
            return ""
        return f"; task `{culprit.task}` (allocation {culprit.allocation.id[:8]}): {'; '.join(culprit.events)}"

    def task_log(self, version: int) -> tuple[str, list[str]] | None:
        with contextlib.suppress(ClusterError):  # a token without read-logs still gets the events
            if culprit := self._culprit(version):
                lines = self._cluster.stderr_tail(self.address, culprit.allocation.id, culprit.task).splitlines()
                if lines:
                    return culprit.task, lines[-_LOG_LINES:]
        return None
