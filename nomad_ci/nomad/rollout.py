"""Views of what Nomad does with a job: its evaluations, deployments and allocations."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import field

from nomad_ci.nomad.scheduling import PlacementFailure
from nomad_ci.nomad.view import View

_TELLING_EVENTS = (
    "Terminated",
    "Driver Failure",
    "Setup Failure",
    "Failed Validation",
    "Failed Artifact Download",
    "Template",
    "Task hook failed",
    "Not Restarting",
    "Alloc Unhealthy",
)
_MOST_EVENTS_SHOWN = 3


class Evaluation(View, frozen=True):
    status: str
    job_id: str = ""
    modify_index: int = 0
    wait: int = 0
    wait_until: str = ""
    placement_failures: Mapping[str, PlacementFailure] = field(default_factory=dict, name="FailedTGAllocs")

    @property
    def is_being_decided(self) -> bool:
        """One that waits for a later time is a retry, not a decision in the making."""
        has_later_time = self.wait_until.startswith("2")  # an unset time is in the year 1
        return self.status == "pending" and not self.wait and not has_later_time


class GroupProgress(View, frozen=True):
    """One group's part in a deployment."""

    desired_total: int = 0
    desired_canaries: int = 0
    healthy_allocs: int = 0
    promoted: bool = False
    auto_promote: bool = False


class Deployment(View, frozen=True):
    id: str
    status: str
    status_description: str = ""
    job_version: int = 0
    create_index: int = 0
    groups: Mapping[str, GroupProgress] = field(default_factory=dict, name="TaskGroups")

    @property
    def _unpromoted(self) -> list[GroupProgress]:
        return [group for group in self.groups.values() if group.desired_canaries and not group.promoted]

    @property
    def awaits_promotion(self) -> bool:
        if self.status != "running" or not self._unpromoted:
            return False
        if all(group.auto_promote for group in self.groups.values() if group.desired_canaries):
            return False
        return all(group.healthy_allocs >= group.desired_canaries for group in self._unpromoted)

    @property
    def progress(self) -> str:
        if self._unpromoted:
            healthy = sum(group.healthy_allocs for group in self._unpromoted)
            wanted = sum(group.desired_canaries for group in self._unpromoted)
            return f"{healthy}/{wanted} canaries healthy"
        healthy = sum(group.healthy_allocs for group in self.groups.values())
        wanted = sum(group.desired_total for group in self.groups.values())
        if self.status == "paused":
            return f"{healthy}/{wanted} healthy, paused"
        return f"{healthy}/{wanted} healthy"


class TaskEvent(View, frozen=True):
    type: str = ""
    display_message: str = ""
    fails_task: bool = False

    @property
    def is_telling(self) -> bool:
        """Whether it helps to explain a failure."""
        if self.type == "Killing":
            return self.fails_task
        return self.type in _TELLING_EVENTS


class TaskState(View, frozen=True):
    failed: bool = False
    restarts: int = 0
    events: tuple[TaskEvent, ...] = ()


class Reschedule(View, frozen=True):
    prev_alloc_id: str = ""


class RescheduleTracker(View, frozen=True):
    events: tuple[Reschedule, ...] = ()


class Allocation(View, frozen=True):
    id: str
    client_status: str
    desired_status: str
    name: str = ""
    node_id: str = ""
    job_type: str = ""
    job_version: int = 0
    create_index: int = 0
    task_states: Mapping[str, TaskState] = {}
    reschedule_tracker: RescheduleTracker = RescheduleTracker()

    @property
    def is_active(self) -> bool:
        return self.client_status in ("pending", "running")

    @property
    def is_per_node(self) -> bool:
        return self.job_type in ("system", "sysbatch")


class Culprit(NamedTuple):
    """The task that best explains a failure, with its telling events."""

    allocation: Allocation
    task: str
    events: list[str]


def current_allocations(allocations: list[Allocation]) -> list[Allocation]:
    """Those that Nomad still wants and has not replaced."""
    replaced = {event.prev_alloc_id for item in allocations for event in item.reschedule_tracker.events}
    latest = {}
    for item in sorted(allocations, key=lambda item: item.create_index):
        is_wanted = item.desired_status == "run" or item.client_status == "failed"
        if is_wanted and item.id not in replaced:
            latest[_slot(item)] = item
    active_names = {item.name for item in latest.values() if item.is_active and not item.is_per_node}
    return [item for item in latest.values() if item.is_active or item.name not in active_names]


def _slot(allocation: Allocation) -> tuple[str, str]:
    """A later allocation in the same slot takes an earlier one's place."""
    if allocation.is_per_node:
        return allocation.name, allocation.node_id
    if allocation.is_active:
        return allocation.name, allocation.id
    return allocation.name, ""


def find_culprit(allocations: Iterable[Allocation]) -> Culprit | None:
    candidates = []
    for allocation in allocations:
        for task, state in allocation.task_states.items():
            texts = [f"{event.type}: {event.display_message}" for event in state.events if event.is_telling]
            if texts:
                candidates.append(Culprit(allocation, task, list(dict.fromkeys(texts))[-_MOST_EVENTS_SHOWN:]))
    return max(candidates, key=_suspicion, default=None)


def _suspicion(culprit: Culprit) -> tuple[bool, bool, int]:
    state = culprit.allocation.task_states[culprit.task]
    return state.failed, state.restarts > 0, culprit.allocation.create_index
