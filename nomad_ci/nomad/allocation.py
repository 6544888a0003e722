"""The view of an allocation, and what counts as proof that it is up or has done its work.

Nomad calls an allocation `running` while one of its tasks is down, and `complete` after it was killed. So the proof is
looked for task by task, and any state or description that is not known here proves nothing.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nomad_ci.nomad.job import Group, Task
from nomad_ci.nomad.view import View

_RUNNING = ("running", "Tasks are running")
_COMPLETE = ("complete", "All tasks have completed")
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
# The URL is left out, since the node has filled in its variables, and a template may have made those from a secret.
_CHECK_ERROR = re.compile(r'nomad: (?:\w+ "(?:[^"\\]|\\.)*": )?(?P<reason>.*)', re.DOTALL)


class TaskEvent(View, frozen=True):
    type: str = ""
    display_message: str = ""
    fails_task: bool = False
    exit_code: int = 0
    signal: int = 0

    @property
    def is_telling(self) -> bool:
        """Whether it helps to explain a failure."""
        if self.type == "Killing":
            return self.fails_task
        return self.type in _TELLING_EVENTS


class TaskState(View, frozen=True):
    state: str = ""
    failed: bool = False
    restarts: int = 0
    events: tuple[TaskEvent, ...] = ()

    @property
    def is_running(self) -> bool:
        return self.state == "running" and not self.failed

    @property
    def has_ended(self) -> bool:
        return self.state == "dead" and not self.failed

    @property
    def ran_to_its_end(self) -> bool:
        """Whether it exited with 0 by itself. One that is told to stop may exit with 0 too, with its work undone."""
        is_being_killed = ended_well = False
        for event in self.events:
            if event.type == "Started":
                is_being_killed = ended_well = False
            elif event.type == "Killing":
                is_being_killed = True
            elif event.type == "Terminated":
                ended_well = not is_being_killed and event.exit_code == 0 and event.signal == 0
        return self.has_ended and ended_well


class CheckResult(View, frozen=True):
    """The last result of one of Nomad's own service checks."""

    check: str = ""
    mode: str = ""
    status: str = ""
    status_code: int = 0
    output: str = ""

    @property
    def is_failing(self) -> bool:
        """One that a rollout is told to ignore says only whether the service is ready."""
        return self.status == "failure" and self.mode != "readiness"

    def __str__(self) -> str:
        """The output is Nomad's own words, or else the body of the task's answer, which may hold anything."""
        if self.status_code:
            return f"the check `{self.check}` gets HTTP {self.status_code}"
        found = _CHECK_ERROR.fullmatch(self.output)
        reason = found["reason"] if found else "it gets no answer"
        return f"the check `{self.check}` fails: {reason}"


class Reschedule(View, frozen=True):
    prev_alloc_id: str = ""


class RescheduleTracker(View, frozen=True):
    events: tuple[Reschedule, ...] = ()


class DeploymentStatus(View, frozen=True):
    healthy: bool | None = None


class Allocation(View, frozen=True):
    """One instance of a group, on one node."""

    id: str
    client_status: str
    desired_status: str
    client_description: str = ""
    desired_description: str = ""
    name: str = ""
    task_group: str = ""
    node_id: str = ""
    job_version: int = 0
    create_index: int = 0
    task_states: Mapping[str, TaskState] = {}
    deployment_status: DeploymentStatus = DeploymentStatus()
    reschedule_tracker: RescheduleTracker = RescheduleTracker()

    @property
    def is_active(self) -> bool:
        return self.client_status in ("pending", "running")

    @property
    def is_wanted(self) -> bool:
        return self.desired_status == "run"

    def is_up(self, group: Group) -> bool:
        if not self.is_wanted or (self.client_status, self.client_description) != _RUNNING:
            return False
        if self.deployment_status.healthy is False:
            return False
        return all(_is_as_it_should_be(task, self._state_of(task)) for task in group.tasks)

    def has_finished(self, group: Group) -> bool:
        if (self.client_status, self.client_description) != _COMPLETE:
            return False
        for task in group.tasks:
            state = self._state_of(task)
            if not state.has_ended or (group.waits_for(task) and not state.ran_to_its_end):
                return False
        return True

    @property
    def fate(self) -> str:
        """Nomad's words for what became of it, where its tasks' events do not say."""
        if not self.is_wanted and self.client_status != "failed":
            return self.desired_description
        if (self.client_status, self.client_description) in (_RUNNING, _COMPLETE) or self.client_status == "pending":
            return ""
        if self.client_description == "Failed tasks":
            return ""
        return self.client_description or self.client_status

    def _state_of(self, task: Task) -> TaskState:
        return self.task_states.get(task.name, TaskState())


def _is_as_it_should_be(task: Task, state: TaskState) -> bool:
    """For a task of an allocation that is meant to stay up."""
    if not task.lifecycle or task.lifecycle.sidecar:
        return state.is_running
    match task.lifecycle.hook:
        case "prestart":
            return state.has_ended
        case "poststart":
            return state.is_running or state.has_ended
        case "poststop":
            return not state.failed
    return False


def unreplaced(allocations: Iterable[Allocation], *, per_node: bool) -> list[Allocation]:
    """The newest allocation in each place: on each node for a system job, and otherwise under each name."""
    newest = {}
    for item in sorted(allocations, key=lambda item: item.create_index):
        newest[item.name, item.node_id if per_node else ""] = item
    return list(newest.values())


class Culprit(NamedTuple):
    """The task that best explains a failure, with its telling events."""

    allocation: Allocation
    task: str
    events: list[str]

    @property
    def has_crashed(self) -> bool:
        state = self.allocation.task_states[self.task]
        return state.failed or state.restarts > 0

    def __str__(self) -> str:
        return f"task `{self.task}` (allocation {self.allocation.id[:8]}): {'; '.join(self.events)}"


def find_culprit(allocations: Iterable[Allocation]) -> Culprit | None:
    candidates = []
    for allocation in allocations:
        for task, state in allocation.task_states.items():
            texts = [f"{event.type}: {event.display_message}" for event in state.events if event.is_telling]
            if texts:
                candidates.append(Culprit(allocation, task, list(dict.fromkeys(texts))[-_MOST_EVENTS_SHOWN:]))
    return max(candidates, key=_suspicion, default=None)


def _suspicion(culprit: Culprit) -> tuple[bool, bool, bool, int]:
    state = culprit.allocation.task_states[culprit.task]
    return state.failed, state.restarts > 0, not state.ran_to_its_end, culprit.allocation.create_index
