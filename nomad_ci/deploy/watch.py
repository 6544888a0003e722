"""Following one version of one job until it has succeeded, failed, or run out of time."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from nomad_ci.config.settings import JobOptions
from nomad_ci.core.address import Address
from nomad_ci.ledger.entry import Registration
from nomad_ci.nomad import evidence, service_checks
from nomad_ci.nomad.allocation import Culprit
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.health import Evidence, Health, judge
from nomad_ci.nomad.job import NomadJob
from nomad_ci.nomad.rollout import Deployment
from nomad_ci.secrecy import mask_line

STEADY_SECONDS = 3.0  # how long tasks must stay up where no deployment has vouched for them

_LOG_LINES = 10
_MOST_CHECKED = 3  # allocations at each look
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_PATIENCE_SECONDS = 5  # with a cluster that has stopped answering


class Halted(Exception):
    """The run is ending. The ledger says how far it got."""


def polls(deadline: float, halt: threading.Event) -> Iterator[None]:
    """Yields at least once, and then ever less often until the monotonic clock has passed the deadline."""
    pause = _FIRST_PAUSE
    while True:
        yield
        if time.monotonic() > deadline:
            return
        if halt.wait(pause):
            raise Halted
        pause = min(pause * 1.25, _LONGEST_PAUSE)


class Watch:
    """Polls one job. Its timeout runs from the moment that this is made.

    All that Nomad and the tasks say about the job passes through `scrub` on its way out of here.
    """

    def __init__(
        self,
        cluster: Cluster,
        address: Address,
        options: JobOptions,
        tell: Callable[[str], None],
        scrub: Callable[[str], str],
        halt: threading.Event,
    ) -> None:
        self.address = address
        self._cluster, self._tell, self._scrub, self._halt = cluster, tell, scrub, halt
        self._deadline = time.monotonic() + options.timeout_seconds
        self._steady: tuple[object, float] | None = None  # which tasks have been up, and since when
        self._failing_checks: tuple[str, ...] = ()
        self.last_seen: Evidence | None = None
        self.versions: dict[int, NomadJob] = {}  # those whose allocations have been looked at

    def _polls(self) -> Iterator[None]:
        return polls(self._deadline, self._halt)

    def _is_being_scheduled(self) -> bool:
        return any(item.is_being_decided for item in self._cluster.evaluations(self.address))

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
            self._tell("waiting for its current run to finish")
        return False

    def until_settled(
        self, ours: Registration | None, *, promotes: Callable[[], bool], counts_earlier_runs: bool
    ) -> Health:
        """The job's health. One that is still in progress or degraded when this returns has run out of time.

        Without `ours`, as for one run of a periodic job, whichever version is there is the one. `promotes` is asked
        when canaries are ready.
        """
        health, last_answer = Health("in_progress", "registered"), time.monotonic()
        for _ in self._polls():
            try:
                health = self._look(ours, health, promotes, counts_earlier_runs)
            except ClusterError as error:
                if error.is_refusal or time.monotonic() - last_answer > _PATIENCE_SECONDS:
                    raise
                continue
            if health.state not in ("in_progress", "degraded", "broken"):
                break
            last_answer = time.monotonic()
            self._tell("; ".join([health.summary, *map(self._scrub, health.causes)]))
        return self._with_failing_checks(health).scrubbed(self._scrub, fetches_secrets=self._fetches_secrets)

    def _with_failing_checks(self, health: Health) -> Health:
        """Of a task that only fails a check, Nomad's events say that it is not running."""
        if not self._failing_checks or health.state not in ("failed", "in_progress"):
            return health
        culprit = health.culprit if health.culprit and health.culprit.has_crashed else None
        return replace(health, causes=(*self._failing_checks, *health.causes), culprit=culprit)

    def _note_checks(self, found: Evidence) -> None:
        """Their results go when a failed rollout's allocations do, so they are read while those run."""
        ours = [item for item in found.allocations if item.job_version == found.version and item.is_wanted]
        unproven = [item for item in ours if item.client_status == "running" and not item.deployment_status.healthy]
        if unproven and found.version in self.versions:
            failing = service_checks.failing(self._cluster, self.address, found.job, unproven[:_MOST_CHECKED])
            if failing.causes or (failing.is_complete and found.deployment and found.deployment.is_active):
                self._failing_checks = failing.causes

    @property
    def _fetches_secrets(self) -> bool:
        return any(job.fetches_secrets for job in self.versions.values())

    def task_log(self, culprit: Culprit) -> list[str] | None:
        """The last lines of a task's stderr. None if it may hold secrets that the job does not, as from Vault."""
        if self._fetches_secrets:
            return None
        text = self._cluster.stderr_tail(self.address, culprit.allocation.id, culprit.task)
        return mask_line(self._scrub(text)).splitlines()[-_LOG_LINES:]

    def _note_versions(self, job: NomadJob, watched: int) -> None:
        """After a revert, the live job is not the one whose tasks failed, and may have other secrets."""
        if job.version in self.versions:
            return
        if any(number not in self.versions for number in range(watched, job.version)):
            stored = self._cluster.versions(self.address)
            self.versions |= {item.version: item for item in stored if item.version >= watched}
        self.versions[job.version] = job

    def _look(
        self, ours: Registration | None, before: Health, promotes: Callable[[], bool], counts_earlier_runs: bool
    ) -> Health:
        # Evaluations first: once they are done, all that is read after them shows what they decided.
        evaluations = self._cluster.evaluations(self.address)
        job = self._cluster.job(self.address)
        if not job or (ours and ours.created and job.create_index != ours.created):
            return Health("unknown", "it is gone from the cluster")
        found = Evidence(
            job, ours.version if ours else job.version, evaluations, counts_earlier_runs=counts_earlier_runs
        )
        found = self.last_seen = evidence.complete(self._cluster, self.address, found)
        self._note_versions(job, found.version)
        health = judge(found)
        if found.deployment and health.state in ("in_progress", "failed"):
            self._note_checks(found)
        if found.version not in self.versions:  # Nomad has dropped it, so nothing shows what its tasks could give away
            health = replace(health, causes=(), culprit=None)
        if health.state == "broken" and before.state == "broken":  # once may be the moment before Nomad acts
            return replace(health, state="failed")
        if health.state == "awaiting_promotion" and found.deployment and promotes():
            self._promote(found.deployment)
            return replace(health, state="in_progress")
        if health.state != "healthy":
            self._steady = None
        elif not self._has_settled(found, health):
            return replace(health, state="in_progress")
        return health

    def _has_settled(self, found: Evidence, health: Health) -> bool:
        """For a job that is healthy at this moment."""
        if not found.deployment:
            is_stopping_old = any(item.is_active and not item.is_wanted for item in found.allocations)
            if found.is_being_scheduled or is_stopping_old:
                return False
        if health.is_vouched_for:
            return True
        restarts = sorted((item.id, state.restarts) for item in health.up for state in item.task_states.values())
        if not self._steady or self._steady[0] != restarts:
            self._steady = (restarts, time.monotonic())
        return time.monotonic() - self._steady[1] >= STEADY_SECONDS

    def _promote(self, deployment: Deployment) -> None:
        try:
            self._cluster.promote(self.address, deployment.id)
        except ClusterError as error:  # it may have gone through all the same; the next look will tell
            if error.is_refusal and error.problem.code == "forbidden":
                raise
