"""A job's JSON as a flat table of fields, named and written as a jobspec has them."""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from nomad_ci.nomad.binary import JobData

Key = tuple[str, ...]
Fields = dict[Key, Any]

STAMP = "nomad_ci_run"
PRESENT = "{}"  # the value of a block that sets nothing, since `vault {}` differs from no block
ORDER = "(order)"

_NAMES = {
    "Affinities": "affinity", "Actions": "action", "Artifacts": "artifact", "Checks": "check",
    "Constraints": "constraint", "CSIPluginConfig": "csi_plugin", "DestPath": "destination", "Devices": "device",
    "DiskMB": "disk", "DynamicPorts": "port", "EmbeddedTmpl": "data", "Envvars": "env",
    "ErrMissingKey": "error_on_missing_key", "GetterHeaders": "headers", "GetterInsecure": "insecure",
    "GetterMode": "mode", "GetterOptions": "options", "GetterSource": "source", "Identities": "identity",
    "LeftDelim": "left_delimiter", "LogConfig": "logs", "LTarget": "attribute", "MaxFileSizeMB": "max_file_size",
    "MBits": "mbits", "MemoryMaxMB": "memory_max", "MemoryMB": "memory", "Networks": "network", "Operand": "operator",
    "ParameterizedJob": "parameterized", "PortLabel": "port", "RelativeDest": "destination",
    "ReschedulePolicy": "reschedule", "ReservedPorts": "port", "RestartPolicy": "restart",
    "RightDelim": "right_delimiter", "RTarget": "value", "ScalingPolicies": "scaling", "Secrets": "secret",
    "SecretsMB": "secrets", "Services": "service", "SizeMB": "size", "SourcePath": "source", "Spec": "cron",
    "Specs": "crons", "Spreads": "spread", "SpreadTarget": "target", "TaskGroups": "group", "Tasks": "task",
    "TaskName": "task", "Templates": "template", "VolumeMounts": "volume_mount", "Volumes": "volume",
}  # fmt: skip
# Maps whose keys are the user's own, and in which an empty value is a value.
_FREE_FORM = {
    "Meta",
    "CanaryMeta",
    "Env",
    "Config",
    "Policy",
    "Header",
    "GetterOptions",
    "GetterHeaders",
    "TaggedAddresses",
}
_LABELS = ("Name", "Label", "DestPath")
# Nomad writes null for these when they are unset, so a zero was written on purpose. Other zeros mean "unset", and
# every new version of the binary adds some.
_MEANT_WHEN_ZERO = re.compile(
    r"Count|Attempts|Canary|Max|Min|MaxParallel|Uid|Gid|Splay|Stagger|Interval|Delay|MaxDelay|KillTimeout|Weight|Priority"
    r"|MinHealthyTime|HealthyDeadline|ProgressDeadline|CPU|MemoryMB|SizeMB|MaxFiles|MaxFileSizeMB"
    r"|AutoRevert|AutoPromote|Unlimited|Enabled|Replace|RenderTemplates"
)
_DURATIONS = re.compile(
    r"(.*_)?(timeout|delay|deadline|time|interval|splay|stagger|grace|ttl|after)|max_client_disconnect|stop_after_client_disconnect|stop_on_client_after"
)
_DEFAULTS = {
    "count": "1", "priority": "50", "type": '"service"', "datacenters": '["*"]', "node_pool": '"default"',
    "kill_timeout": "5s", "kill_signal": '"SIGINT"', "shutdown_delay": "0s",
    "resources.cpu": "100", "resources.memory": "300", "ephemeral_disk.size": "300",
    "logs.max_files": "10", "logs.max_file_size": "10",
}  # fmt: skip
_UNITS = (("h", 3600 * 10**9), ("m", 60 * 10**9), ("s", 10**9), ("ms", 10**6), ("µs", 10**3), ("ns", 1))


@functools.cache
def jobspec_name(field: str) -> str:
    return _NAMES.get(field) or re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", field).lower()


def title(kind: str, label: object) -> str:
    return f"{kind} {json.dumps(label, ensure_ascii=False)}"


def flatten(job: JobData, *, keeps_zeros: bool = False) -> Fields:
    return dict(_members((), job, keeps_zeros))


def _members(prefix: Key, block: Mapping[str, Any], keeps_zeros: bool) -> Iterator[tuple[Key, Any]]:
    for field, value in block.items():
        if value is None or value == [] or (value == {} and (field in _FREE_FORM or field == "Volumes")):
            continue
        name = jobspec_name(field)
        if field in _FREE_FORM and isinstance(value, dict):
            yield from _free_form((*prefix, name), value)
        elif field == "Volumes" or (isinstance(value, list) and isinstance(value[0], dict)):
            yield from _blocks(prefix, name, list(value.values()) if isinstance(value, dict) else value, keeps_zeros)
        elif isinstance(value, dict):
            yield from list(_members((*prefix, name), value, keeps_zeros)) or [((*prefix, name), PRESENT)]
        elif value or keeps_zeros or _MEANT_WHEN_ZERO.fullmatch(field):
            is_static_port = field == "Value" and prefix[-1].startswith("port ")
            yield (*prefix, "static" if is_static_port else name), value


def _blocks(prefix: Key, name: str, blocks: list[dict[str, Any]], keeps_zeros: bool) -> Iterator[tuple[Key, Any]]:
    label_field = next((field for field in _LABELS if all(block.get(field) for block in blocks)), "")
    labels = [block.get(label_field) for block in blocks]
    if label_field and len(set(labels)) == len(labels):
        titles = [title(name, label) for label in labels]
        if len(labels) > 1 and name not in ("volume", "port"):
            yield (*prefix, f"{name} {ORDER}"), labels
    else:
        titles, label_field = [name, *(f"{name}[{position}]" for position in range(1, len(blocks)))], ""
    for heading, block in zip(titles, blocks, strict=True):
        rest = {field: value for field, value in block.items() if field != label_field}
        yield from list(_members((*prefix, heading), rest, keeps_zeros)) or [((*prefix, heading), PRESENT)]


def _free_form(prefix: Key, value: Any) -> Iterator[tuple[Key, Any]]:
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from _free_form((*prefix, name), item)
    elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        for position, item in enumerate(value):
            yield from _free_form((*prefix[:-1], f"{prefix[-1]}[{position}]") if position else prefix, item)
    elif prefix != ("meta", STAMP):
        yield prefix, value


def is_free_form(key: Key) -> bool:
    return any(
        part in ("meta", "canary_meta", "env", "config", "policy", "header", "options", "headers") for part in key[:-1]
    )


def split(key: Key) -> tuple[str, str]:
    """The group and task that a field is in, and its name there."""
    depth = 0
    while depth < len(key) - 1 and key[depth].startswith(('group "', 'task "')):
        depth += 1
    return " ".join(key[:depth]), ".".join(key[depth:])


def label(key: Key) -> str:
    return " ".join(filter(None, split(key)))


def duration(nanoseconds: int) -> str:
    text, rest = "", abs(nanoseconds)
    for unit, size in _UNITS:
        amount, rest = divmod(rest, size)
        text += f"{amount}{unit}" if amount else ""
    return "-" * (nanoseconds < 0) + (text or "0s")


def show(key: Key, value: Any) -> str:
    is_duration = _DURATIONS.fullmatch(key[-1]) or key[-2:-1] == ("wait",)
    if is_duration and type(value) is int and not is_free_form(key):
        return duration(value)
    return PRESENT if value == PRESENT else json.dumps(value, ensure_ascii=False)


def show_absent(key: Key) -> str | None:
    """What applies when the jobspec does not say. None where nothing does."""
    block, name = split(key)
    if name in _DEFAULTS and (name != "shutdown_delay" or block):
        return f"{_DEFAULTS[name]} (default)"
    return "(default)" if name.startswith(("update.", "restart.", "reschedule.", "migrate.")) else None
