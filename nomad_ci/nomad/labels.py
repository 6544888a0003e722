"""A job's fields as people see them: named and written as a jobspec has them. Nothing stored depends on this."""

import json
import re
from typing import Any

from nomad_ci.nomad import edits
from nomad_ci.nomad.fields import Fields, Key, Naming, flatten
from nomad_ci.nomad.job import JobData

_JOBSPEC_NAMES = {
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
NAMING = Naming(
    _JOBSPEC_NAMES, static_port="static", order="(order)", empty_block="{}", labelled_block="{kind} {label}"
)

_FREE_FORM = ("meta", "canary_meta", "env", "config", "policy", "header", "options", "headers")
_DURATIONS = re.compile(
    r"(.*_)?(timeout|delay|deadline|time|interval|splay|stagger|grace|ttl|after)"
    r"|max_client_disconnect|stop_after_client_disconnect|stop_on_client_after"
)
_UNITS = (("h", 3600 * 10**9), ("m", 60 * 10**9), ("s", 10**9), ("ms", 10**6), ("µs", 10**3), ("ns", 1))


def fields_of(job: JobData) -> Fields:
    return flatten(job, NAMING)


def settings_of(stored: JobData) -> Fields:
    return fields_of(edits.without_bookkeeping(stored))


def is_free_form(key: Key) -> bool:
    """Whether the field's name is the user's own, as a key of `env` is."""
    return any(part in _FREE_FORM for part in key[:-1])


def split(key: Key) -> tuple[str, str]:
    """The group and task that a field is in, and its name there."""
    depth = 0
    while depth < len(key) - 1 and key[depth].startswith(('group "', 'task "')):
        depth += 1
    return " ".join(key[:depth]), ".".join(key[depth:])


def name_of(key: Key) -> str:
    return split(key)[1]


def label(key: Key) -> str:
    return " ".join(filter(None, split(key)))


def duration(nanoseconds: int) -> str:
    if nanoseconds < 0:
        return f"-{duration(-nanoseconds)}"
    text, rest = "", nanoseconds
    for unit, size in _UNITS:
        amount, rest = divmod(rest, size)
        if amount:
            text += f"{amount}{unit}"
    return text or "0s"


def show(key: Key, value: Any) -> str:
    if type(value) is int and is_duration(key):
        return duration(value)
    if value == NAMING.empty_block:
        return NAMING.empty_block
    return json.dumps(value, ensure_ascii=False)


def is_duration(key: Key) -> bool:
    if is_free_form(key):
        return False
    return _DURATIONS.fullmatch(key[-1]) is not None or key[-2:-1] == ("wait",)
