"""The check that something writes the file which a task runs from `local/`, or which a template has as its `source`."""

import posixpath
import re
from collections.abc import Iterator

from nomad_ci.checks.configs import CONTAINER_DRIVERS, driver_of
from nomad_ci.checks.model import Field, Finding, Task, tasks_of
from nomad_ci.checks.ports import is_unknown
from nomad_ci.checks.quoting import quoted
from nomad_ci.core.problems import suggestion
from nomad_ci.nomad.job import JobData
from nomad_ci.render.public_data import Hidden

_PROGRAMS = {
    **dict.fromkeys(("docker", "podman", "exec", "exec2", "raw_exec"), "command"),
    "java": "jar_path",
    "qemu": "image_path",
}
_ISOLATED = (*CONTAINER_DRIVERS, "exec", "exec2")  # their tasks cannot reach into another's folder
_FOLDERS = {"${NOMAD_TASK_DIR}": "local", "${NOMAD_SECRETS_DIR}": "secrets", "${NOMAD_ALLOC_DIR}": "alloc"}
_ANYWHERE = "."


def check(job: JobData) -> Iterator[Finding]:
    for task in tasks_of(job):
        yield from _of_program(task)
        for field, template in task.templates:
            yield from _of_source(task, (*field, "source"), template)


def _of_program(task: Task) -> Iterator[Finding]:
    driver, config = driver_of(task.data), task.data.get("Config") or {}
    setting = _PROGRAMS.get(driver, "")
    written = config.get(setting)
    if not isinstance(written, str):
        return
    path = _in_task_folder(written)
    if not path.startswith("local/") or _may_be_written(task, path):
        return
    is_absolute = not written.startswith(("local", "./"))
    if written.startswith("/") and driver not in (*CONTAINER_DRIVERS, "exec"):
        return  # the host's own /local
    doubt = _doubt(task)
    if driver in CONTAINER_DRIVERS:
        if not is_absolute or any(map(_may_mount_local, config.items())):
            return  # a relative path starts at the image's working directory
        doubt = doubt or "the image's entrypoint makes it"  # a command is only an argument to that
    elif _may_be_written(task, f"local/{path}"):  # a program is looked for in local/ first
        return
    hint = "Write it with a `template`, or fetch it with an `artifact`."
    yield _finding(task, (*task.field, "config", setting), written, doubt, hint)


def _of_source(task: Task, field: Field, template: JobData) -> Iterator[Finding]:
    written = template.get("SourcePath")
    if not written or re.match(r"[/\\]|\w:", written):  # the host's, where a client allows that
        return
    path = _in_task_folder(written)
    if path == _ANYWHERE or path.startswith(("alloc/", "secrets/", "../")) or _may_be_written(task, path, template):
        return
    doubt = _doubt(task)
    if not path.startswith("local/") and driver_of(task.data) not in (*CONTAINER_DRIVERS, "raw_exec"):
        doubt = doubt or "the client copies it into the task's chroot"
    hint = "A `source` is a file on the client: fetch it with an `artifact`. For one in git, use `data = file(…)`."
    yield _finding(task, field, written, doubt, hint)


def _finding(task: Task, field: Field, written: str, doubt: str, hint: str) -> Finding:
    message = f"no template, artifact or payload writes {quoted(written)}, so the task will not start"
    others = [template.get("DestPath") or "" for place, template in task.templates if place != field[:-1]]
    hint = suggestion(written, others) + hint
    if doubt:
        return Finding("missing-task-file", f"{message} unless {doubt}", hint, field, "warning", written)
    return Finding("missing-task-file", message, hint, field, "error", written)


def _in_task_folder(written: str) -> str:
    """A path from the task's folder, in lower case as some clients ignore case. One that is not known is the folder."""
    if isinstance(written, Hidden):
        return _ANYWHERE
    for variable, folder in _FOLDERS.items():
        written = written.replace(variable, folder)
    if is_unknown(written):
        return _ANYWHERE
    return posixpath.normpath(written.replace("\\", "/").lstrip("/")).lower()


def _may_be_written(task: Task, path: str, reader: JobData | None = None) -> bool:
    for destination in map(_in_task_folder, _destinations(task.data, reader)):
        if destination == _ANYWHERE or destination.startswith(".."):
            return True
        if destination in (f"{path}.exe", f"{path}.bat", f"{path}.cmd"):
            return True  # Windows adds the extension
        if f"{path}/".startswith(f"{destination}/"):
            return True
    folder = f"../{task.data['Name']}"
    return any(folder in str(other) for other in _others(task))


def _destinations(task: JobData, reader: JobData | None) -> Iterator[str]:
    for template in task.get("Templates") or ():
        if template is not reader:
            yield template.get("DestPath") or _ANYWHERE
    for artifact in task.get("Artifacts") or ():
        yield artifact.get("RelativeDest") or "local"
    for mount in task.get("VolumeMounts") or ():
        yield mount.get("Destination") or _ANYWHERE
    if payload := (task.get("DispatchPayload") or {}).get("File"):
        yield payload if isinstance(payload, Hidden) else f"local/{payload}"


def _may_mount_local(setting: tuple[str, object]) -> bool:
    name, value = setting
    if isinstance(name, Hidden):
        return True
    return name in ("volumes", "mount", "mounts") and bool(re.search(r"[:']/local|[:']\$\{|hidden", repr(value)))


def _doubt(task: Task) -> str:
    """What else could supply a file, to follow the word "unless"."""
    disk = task.group.get("EphemeralDisk") or {}
    if disk.get("Sticky") or disk.get("Migrate"):
        return "an earlier allocation left it on the sticky disk"
    if any(driver_of(other) not in _ISOLATED for other in _others(task)):
        return "another task puts it there"
    return ""


def _others(task: Task) -> list[JobData]:
    return [other for other in task.group["Tasks"] if other is not task.data]
