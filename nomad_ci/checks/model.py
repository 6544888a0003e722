"""What a check is given, and what it finds."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from nomad_ci.core.problems import Code, Severity
from nomad_ci.nomad.job import JobData

# A place in the jobspec's own words: each block's kind, then its label or its position among its kind, and at the end
# the name of a setting. For example: ("group", "web", "task", "app", "template", 0, "data").
Field = tuple[str | int, ...]


@dataclass(frozen=True)
class Finding:
    """One mistake. `message` says what is wrong and what will happen, and `hint` gives the fix.

    An error is certain. Whatever a node, a plugin's version or a newer Nomad could make right is a warning.
    Anything that is quoted from the job stands in backticks, so that it can be hidden if it is part of a secret.
    """

    code: Code
    message: str
    hint: str
    field: Field
    severity: Severity = "error"
    text: str = ""  # the field's value, if the mistake is inside that
    offset: int = 0  # of the mistake, in `text`


@dataclass(frozen=True)
class Task:
    """One task of a job's public data, in the API's JSON. Any text or number in it may be `Hidden`."""

    job: JobData
    group: JobData
    data: JobData

    @property
    def field(self) -> Field:
        return ("group", self.group["Name"], "task", self.data["Name"])

    @property
    def templates(self) -> list[tuple[Field, JobData]]:
        templates = self.data.get("Templates") or ()
        return [((*self.field, "template", position), template) for position, template in enumerate(templates)]


Check = Callable[[JobData], Iterable[Finding]]


def tasks_of(job: JobData) -> Iterator[Task]:
    for group in job.get("TaskGroups") or ():
        for task in group.get("Tasks") or ():
            yield Task(job, group, task)


def services_of(job: JobData) -> Iterator[tuple[Field, JobData, JobData]]:
    """Each `service` block with its place and its group, whether it is the group's or a task's."""
    for group in job.get("TaskGroups") or ():
        for position, service in enumerate(group.get("Services") or ()):
            yield ("group", group["Name"], "service", position), group, service
    for task in tasks_of(job):
        for position, service in enumerate(task.data.get("Services") or ()):
            yield (*task.field, "service", position), task.group, service


def service_name(job: JobData, group: JobData, service: JobData, task: str = "") -> str:
    """A service's name, with the variables filled in that are known before the job is placed."""
    job_name, group_name = job.get("Name") or job["ID"], group["Name"]
    base = "-".join(filter(None, [job_name, group_name, task]))
    known = {"JOB": job_name, "TASKGROUP": group_name, "BASE": base, "NOMAD_JOB_ID": job["ID"]}
    known |= {"NOMAD_JOB_NAME": job_name, "NOMAD_GROUP_NAME": group_name}
    if task:
        known |= {"TASK": task, "NOMAD_TASK_NAME": task}
    for block in (job, group):
        known |= {f"NOMAD_META_{key}": value for key, value in (block.get("Meta") or {}).items()}
    return re.sub(r"\$\{([\w.-]+)\}", lambda found: str(known.get(found[1], found[0])), service.get("Name") or base)
