"""The digests of jobs that the ledger stores.

Every release must give a job the digests that the first one did, or an upgrade would restart it. So the names here
never change, however fields come to be labelled for people.
"""

from collections.abc import Collection

from nomad_ci.core.digests import digest
from nomad_ci.ledger.entry import Registration, SpecDigest
from nomad_ci.nomad import edits
from nomad_ci.nomad.fields import Key, Naming, flatten
from nomad_ci.nomad.job import JobData, NomadJob

_STORED_NAMES = {
    "Actions": "action", "Affinities": "affinity", "Artifacts": "artifact", "CSIPluginConfig": "csi_plugin",
    "Checks": "check", "Constraints": "constraint", "DestPath": "destination", "Devices": "device", "DiskMB": "disk",
    "DynamicPorts": "port", "EmbeddedTmpl": "data", "Envvars": "env", "ErrMissingKey": "error_on_missing_key",
    "GetterHeaders": "headers", "GetterInsecure": "insecure", "GetterMode": "mode", "GetterOptions": "options",
    "GetterSource": "source", "Identities": "identity", "LTarget": "attribute", "LeftDelim": "left_delimiter",
    "LogConfig": "logs", "MBits": "mbits", "MaxFileSizeMB": "max_file_size", "MemoryMB": "memory",
    "MemoryMaxMB": "memory_max", "Networks": "network", "Operand": "operator", "ParameterizedJob": "parameterized",
    "PortLabel": "port", "RTarget": "value", "RelativeDest": "destination", "ReschedulePolicy": "reschedule",
    "ReservedPorts": "port", "RestartPolicy": "restart", "RightDelim": "right_delimiter", "ScalingPolicies": "scaling",
    "Secrets": "secret", "SecretsMB": "secrets", "Services": "service", "SizeMB": "size", "SourcePath": "source",
    "Spec": "cron", "Specs": "crons", "SpreadTarget": "target", "Spreads": "spread", "TaskGroups": "group",
    "TaskName": "task", "Tasks": "task", "Templates": "template", "VolumeMounts": "volume_mount", "Volumes": "volume",
}  # fmt: skip
_NAMING = Naming(
    _STORED_NAMES, static_port="static", order="(order)", empty_block="{}", labelled_block="{kind} {label}"
)


def spec_digest(rendered: JobData, binary_version: str) -> SpecDigest:
    job = edits.unplaced(rendered)
    portable = sorted(flatten(job, _NAMING).items())
    exact = sorted(flatten(job, _NAMING, keeps_zeros=True).items())
    return SpecDigest(digest(portable, 20), binary_version, digest(exact, 12))


def registration_of(stored: NomadJob, kept_meta: Collection[str] = ()) -> Registration:
    """`kept_meta` are patterns for the keys of its meta that are not ours."""
    position = (stored.version, stored.create_index, stored.job_modify_index)
    ours = NomadJob.of(edits.without_meta(stored.data, kept_meta)) if kept_meta else stored
    return Registration(*position, _part_digests(ours), time=stored.submit_seconds)


def has_same_settings(first: NomadJob, second: NomadJob) -> bool:
    return _part_digests(first) == _part_digests(second)


def differs(registration: Registration, live: NomadJob, free_counts: Collection[str], *, free_resources: bool) -> bool:
    """Whether a live job is not the one that was registered, apart from the sizes that are free to move."""
    now = _part_digests(live)
    free = {f"count {_NAMING.block('group', name)}" for name in free_counts}
    if free_resources:
        free.add("resources")
    parts = {*now, *registration.digests} - free
    return any(now.get(part) != registration.digests.get(part) for part in parts)


def unscaled(registration: Registration) -> str:
    """A digest of a version's settings, less its counts. Empty if they are not known."""
    return registration.digests.get("spec", "") + registration.digests.get("resources", "")


def groups_with_other_counts(registration: Registration, job: NomadJob) -> list[str]:
    """The groups of a job that were registered with another count. None are, where that is not known."""
    if not registration.digests:
        return []
    parts = _part_digests(NomadJob.of(edits.with_counts(job.data, job.counts)))
    keys = {name: f"count {_NAMING.block('group', name)}" for name in job.counts}
    return [name for name, key in keys.items() if parts.get(key) != registration.digests.get(key)]


def _part_digests(stored: NomadJob) -> dict[str, str]:
    parts: dict[str, list[object]] = {}
    for key, value in sorted(flatten(edits.without_bookkeeping(stored.data), _NAMING).items()):
        parts.setdefault(_part(key), []).append([key, value])
    return {name: digest(members, 12) for name, members in parts.items()}


def _part(key: Key) -> str:
    """Counts and resources are digested apart, since the options may let them move."""
    if len(key) == 2 and key[1] == "count":
        return f"count {key[0]}"
    if key[2:3] == ("resources",):
        return "resources"
    return "spec"
