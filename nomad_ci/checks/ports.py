"""The check of port labels against the `network` blocks. Nomad's own validation covers those of a task's services."""

import re
from collections.abc import Iterator

from nomad_ci.checks.configs import CONTAINER_DRIVERS, driver_of
from nomad_ci.checks.model import Field, Finding, Task, tasks_of
from nomad_ci.checks.quoting import quoted
from nomad_ci.core.problems import suggestion
from nomad_ci.nomad.job import JobData
from nomad_ci.render.public_data import Hidden

_ADDED_FOR_CONNECT = re.compile(r"connect[-_](proxy|ingress|terminating|mesh)[-_].*|svc_.*_ck_.*")
_NUMBER = re.compile(r"[+-]?[0-9]+")


def check(job: JobData) -> Iterator[Finding]:
    for task in tasks_of(job):
        if driver_of(task.data) in CONTAINER_DRIVERS:
            yield from _of_container(task)
    for group in job.get("TaskGroups") or ():
        yield from _of_services(group)


def labels_of(group: JobData) -> list[str]:
    """With those of tasks' own `network` blocks, which are deprecated."""
    labels = labels_in(group)
    for task in group.get("Tasks") or ():
        labels += labels_in(task.get("Resources") or {})
    for service in group.get("Services") or ():
        sidecar = (service.get("Connect") or {}).get("SidecarService") or {}
        if sidecar.get("Port"):
            labels.append(sidecar["Port"])
    return labels


def is_added_by_server(group: JobData, label: str) -> bool:
    has_connect = any(service.get("Connect") for service in group.get("Services") or ())
    return has_connect and _ADDED_FOR_CONNECT.fullmatch(label) is not None


def is_unknown(text: str) -> bool:
    """Whether a secret or the client has a part in a text."""
    return isinstance(text, Hidden) or "${" in text or "%{" in text


def labels_in(owner: JobData) -> list[str]:
    return [
        port.get("Label") or ""
        for network in owner.get("Networks") or ()
        for kind in ("ReservedPorts", "DynamicPorts")
        for port in network.get(kind) or ()
    ]


def _is_undeclared(group: JobData, label: str) -> bool:
    declared = labels_of(group)
    if label in declared or is_added_by_server(group, label):
        return False
    return not any(map(is_unknown, (label, *declared)))


def _of_container(task: Task) -> Iterator[Finding]:
    config = task.data.get("Config") or {}
    labels = config.get("ports")
    if not isinstance(labels, list) or _ignores_ports(task):
        return
    for position, label in enumerate(labels):
        if type(label) is int:
            label = str(label)
        if isinstance(label, str) and _is_undeclared(task.group, label):
            field = (*task.field, "config", "ports", position)
            yield _finding(task.group, label, field, "the task will not start")


def _ignores_ports(task: Task) -> bool:
    """Docker publishes nothing for a container that joins another's network, as in a group's `bridge` mode."""
    if driver_of(task.data) != "docker":
        return False
    config = task.data["Config"]
    if any(isinstance(key, Hidden) for key in config):
        return True
    if own_mode := config.get("network_mode"):
        return not isinstance(own_mode, str) or is_unknown(own_mode) or own_mode.startswith("container:")
    return any(network.get("Mode") not in (None, "", "host") for network in task.group.get("Networks") or ())


def _of_services(group: JobData) -> Iterator[Finding]:
    def is_wrong(label: str | None) -> bool:
        return bool(label and not _NUMBER.fullmatch(label) and _is_undeclared(group, label))

    for position, service in enumerate(group.get("Services") or ()):
        field: Field = ("group", group["Name"], "service", position)
        if is_wrong(service.get("PortLabel")):
            yield _finding(group, service["PortLabel"], (*field, "port"), "the allocation will fail as it is set up")
        for number, health_check in enumerate(service.get("Checks") or ()):
            if health_check.get("Type") in ("http", "tcp", "grpc") and is_wrong(health_check.get("PortLabel")):
                place = (*field, "check", number, "port")
                yield _finding(group, health_check["PortLabel"], place, "the check will never pass")


def _finding(group: JobData, label: str, field: Field, effect: str) -> Finding:
    message = f"the group has no port labelled {quoted(label)}, so {effect}"
    hint = (
        f"{suggestion(label, labels_of(group))}Name a `port` of the group's `network` block, or declare this one there."
    )
    if re.fullmatch(r"[0-9:]+(/\w+)?", label):
        hint = (
            'Give a label, not a number: declare `port "http" { to = … }` in the group\'s `network`, and list "http".'
        )
    # With its quotes, the label is not found inside a longer one.
    return Finding("unknown-port", message, hint, field, text=f'"{label}"', offset=1)
