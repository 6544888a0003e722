"""Follows one version of one job until it has succeeded, failed, or run out of time."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from nomad_ci.address import Address
from nomad_ci.config.settings import JobOptions
from nomad_ci.nomad import rollout, specs
from nomad_ci.nomad.api import Cluster, ClusterError, Data
from nomad_ci.nomad.binary import JobData
from nomad_ci.problems import count_of
from nomad_ci.review import hazards

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_STEADY_SECONDS = 3  # how long tasks must stay up where Nomad has no deployment to judge them
_PATIENCE_SECONDS = 5  # with a cluster that has stopped answering
_LOG_LINES = 10


class Halted(Exception):
    """The run is ending. The ledger says how far it got."""


@dataclass(frozen=True)
class Outcome:
    state: Literal["deployed", "awaiting_promotion", "failed", "unknown", "timed_out"]
    detail: str


class Watch:
    """One job's timeout runs from the moment that this is made."""

    def __init__(
        self,
        cluster: Cluster,
        address: Address,
        options: JobOptions,
        tell: Callable[[str], None],
        halt: threading.Event,
    ) -> None:
        self.address = address
        self._cluster, self._options, self._tell, self._halt = cluster, options, tell, halt
        self._deadline = time.monotonic() + options.timeout_seconds
        self._steady_since: tuple[object, float] | None = None
        self._state = "registered"
        self._evaluations: list[Data] = []

    def _polls(self) -> Iterator[None]:
        pause = _FIRST_PAUSE
        while True:
            yield
            if time.monotonic() > self._deadline:
                return
            if self._halt.wait(pause):
                raise Halted
            pause = min(pause * 1.25, _LONGEST_PAUSE)

    def _note(self, state: str) -> None:
        self._state = state
        self._tell(state)

    def until_idle(self, *, runs_count: bool = True) -> bool:
        """Waits until the scheduler is done with the job and, if `runs_count`, none of it runs."""
        for _ in self._polls():
            if not self._is_being_scheduled():
                if not runs_count or not any(map(rollout.is_active, self._cluster.allocations(self.address))):
                    return True
                self._note("waiting for its current run to finish")
        return False

    def until_settled(self, version: int, created: int, *, promote: bool) -> Outcome:
        last_answer = time.monotonic()
        for _ in self._polls():
            try:
                if outcome := self._look(version, created, promote):
                    return outcome
                last_answer = time.monotonic()
            except ClusterError as error:
                if error.is_refusal or time.monotonic() - last_answer > _PATIENCE_SECONDS:
                    raise
        return Outcome(
            "timed_out", f"still not done after {self._options.timeout}: {self._state}{self._events(version)}"
        )

    def _look(self, version: int, created: int, promote: bool) -> Outcome | None:
        is_pending = self._is_being_scheduled()
        job = self._cluster.job(self.address)
        if not job or (created and job["CreateIndex"] != created):
            return Outcome("unknown", "it is gone from the cluster")
        is_one_shot = specs.is_one_shot(specs.shape_of(job))
        deployments = [] if is_one_shot else self._cluster.deployments(self.address)
        if ours := [item for item in deployments if item["JobVersion"] == version]:
            return self._judge_deployment(max(ours, key=lambda item: item["CreateIndex"]), promote)
        if is_pending or specs.is_template(specs.shape_of(job)):
            return None if is_pending else Outcome("deployed", "registered")
        everything = self._cluster.allocations(self.address)
        allocations = rollout.current_allocations([item for item in everything if item["JobVersion"] >= version])
        if is_one_shot:
            return self._judge_run(job, version, allocations)
        if job["Version"] != version and not job["Stop"]:  # its deployment has been collected
            was_stable = any(
                item["Version"] == version and item["Stable"] for item in self._cluster.versions(self.address)
            )
            return Outcome("deployed", "healthy") if was_stable else Outcome("failed", "another version replaced it")
        is_outdated = any(item["JobVersion"] < version and rollout.is_active(item) for item in everything)
        return self._judge_allocations(job, allocations, is_outdated=is_outdated)

    def _judge_deployment(self, deployment: Data, promote: bool) -> Outcome | None:
        if deployment["Status"] == "successful":
            return Outcome("deployed", rollout.progress(deployment))
        if deployment["Status"] in ("failed", "cancelled"):
            reason = deployment["StatusDescription"]
            return Outcome(
                "failed", f"{reason[:1].lower()}{reason[1:]}{self._placement()}{self._events(deployment['JobVersion'])}"
            )
        if rollout.awaits_promotion(deployment):
            if not promote:
                return Outcome("awaiting_promotion", rollout.progress(deployment))
            self._promote(deployment)
        self._note(rollout.progress(deployment) + self._placement())
        return None

    def _promote(self, deployment: Data) -> None:
        try:
            self._cluster.promote(self.address, deployment["ID"])
        except ClusterError as error:  # it may have gone through all the same; the next look will tell
            if error.is_refusal and error.problems[0].code == "forbidden":
                raise

    def _judge_run(self, job: JobData, version: int, allocations: list[Data]) -> Outcome | None:
        is_complete = all(item["ClientStatus"] == "complete" for item in allocations)
        placement = self._placement()
        if job["Status"] != "dead" and not job["Stop"]:
            self._note(f"{sum(map(rollout.is_active, allocations))} running{placement}")
            return None
        if job["Stop"] and not (allocations and is_complete):
            return Outcome("failed", "it was stopped before it finished")
        if not allocations and (placement or any(group["Count"] for group in specs.groups(job))):
            return (
                Outcome("failed", f"it did not run{placement}")
                if placement
                else Outcome("unknown", "its run is forgotten")
            )
        return (
            Outcome("deployed", "ran to completion")
            if is_complete
            else Outcome("failed", f"its run failed{self._events(version)}")
        )

    def _judge_allocations(self, job: JobData, allocations: list[Data], *, is_outdated: bool) -> Outcome | None:
        """For system jobs on older clusters, and services that turn deployments off."""
        if job["Stop"]:
            return Outcome("failed", "it was stopped before it was healthy")
        if any(item["ClientStatus"] == "failed" for item in allocations):
            return Outcome("failed", f"an allocation failed{self._events(job['Version'])}")
        is_system = job["Type"] == "system"
        wanted = max(len(allocations), 1) if is_system else sum(group["Count"] for group in specs.groups(job))
        running = [item for item in allocations if item["ClientStatus"] == "running"]
        placement = self._placement() if len(running) < wanted else ""
        if is_system and not allocations and placement:
            return Outcome("failed", f"it runs nowhere{placement}")
        self._note(f"{len(running)}/{wanted} running{placement}")
        restarts = sorted(
            (item["ID"], state["Restarts"]) for item in running for state in (item["TaskStates"] or {}).values()
        )
        if len(running) < wanted or is_outdated:
            self._steady_since = None
        elif not self._steady_since or self._steady_since[0] != restarts:
            self._steady_since = (restarts, time.monotonic())
        is_steady = self._steady_since and (not wanted or time.monotonic() - self._steady_since[1] >= _STEADY_SECONDS)
        return Outcome("deployed", f"{count_of(len(running), 'allocation')} running") if is_steady else None

    def _is_being_scheduled(self) -> bool:
        self._evaluations = self._cluster.evaluations(self.address)
        # One that waits for a later time is a retry, not a decision in the making.
        return any(
            item["Status"] == "pending"
            and not (item.get("WaitUntil") or "0001").startswith("2")
            and not item.get("Wait")
            for item in self._evaluations
        )

    def _placement(self) -> str:
        finished = [item for item in self._evaluations if item["Status"] == "complete"]
        failures = max(finished, key=lambda item: item["ModifyIndex"], default={}).get("FailedTGAllocs") or {}
        return "".join(
            f"; group `{name}` cannot be placed: {hazards.placement_reason(why)}" for name, why in failures.items()
        )

    def _worst_task(self, version: int) -> tuple[Data, str, list[str]] | None:
        return rollout.worst_task(
            [item for item in self._cluster.allocations(self.address) if item["JobVersion"] == version]
        )

    def _events(self, version: int) -> str:
        worst = self._worst_task(version)
        return f"; task `{worst[1]}` (allocation {worst[0]['ID'][:8]}): {'; '.join(worst[2])}" if worst else ""

    def task_log(self, version: int) -> tuple[str, list[str]] | None:
        with contextlib.suppress(ClusterError):  # a token without read-logs still gets the events
            if worst := self._worst_task(version):
                lines = self._cluster.stderr_tail(self.address, worst[0]["ID"], worst[1]).splitlines()
                return (worst[1], lines[-_LOG_LINES:]) if lines else None
        return None
