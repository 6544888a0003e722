"""Each driver `config` in a job: those of its tasks, and those of Connect's `sidecar_task` blocks."""

from collections.abc import Iterator
from typing import NamedTuple

from nomad_ci.checks.model import Field, Task, services_of, tasks_of
from nomad_ci.nomad.job import JobData
from nomad_ci.render.public_data import Hidden

CONTAINER_DRIVERS = ("docker", "podman")


class Config(NamedTuple):
    """One `config` block. A sidecar's has no `task`, and is laid over settings that the server supplies."""

    field: Field
    driver: str  # empty if it is not known
    settings: JobData
    task: Task | None


def configs_of(job: JobData) -> Iterator[Config]:
    for task in tasks_of(job):
        yield Config((*task.field, "config"), driver_of(task.data), task.data.get("Config") or {}, task)
    for field, group, service in services_of(job):
        sidecar = (service.get("Connect") or {}).get("SidecarTask") or {}
        if sidecar.get("Config"):
            place = (*field, "connect", "sidecar_task", "config")
            yield Config(place, _sidecar_driver(group, sidecar), sidecar["Config"], None)


def driver_of(task: JobData) -> str:
    driver = task.get("Driver") or ""
    return "" if isinstance(driver, Hidden) else driver


def _sidecar_driver(group: JobData, sidecar: JobData) -> str:
    if sidecar.get("Driver"):
        return driver_of(sidecar)
    drivers = {driver_of(task) for task in group.get("Tasks") or ()}
    if "docker" not in drivers and drivers & {"podman", ""}:
        return ""  # beside podman's tasks, it depends on the server's version
    return "docker"
