"""Edits to a job's JSON. Each returns a new job, and leaves the one that it was given as it was."""

import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from nomad_ci.core.address import Address
from nomad_ci.nomad.job import STAMP, JobData, NomadJob

_BOOKKEEPING = {
    "Status", "StatusDescription", "Stable", "Version", "SubmitTime", "CreateIndex", "ModifyIndex",
    "JobModifyIndex", "NomadTokenID", "Stop", "VersionTag", "ConsulToken", "VaultToken",
}  # fmt: skip
_MAPS = ("Env", "Meta", "Config")  # whose keys are the jobspec's own
_SCALING_BOOKKEEPING = ("ID", "CreateIndex", "ModifyIndex", "Target", "Namespace")
_IDENTITY_CONSTRAINT = ("${attr.nomad.version}", "semver", ">= 1.7.0-a")
_CONSUL_PARTITION = re.compile(r"\$\{attr\.consul\.(.+\.)?partition\}")


def _copy(job: JobData) -> JobData:
    copied: JobData = msgspec.to_builtins(job)
    return copied


def _groups(job: JobData) -> list[dict[str, Any]]:
    return job.get("TaskGroups") or []


def _tasks(job: JobData) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each task, with its group's name."""
    for group in _groups(job):
        for task in group.get("Tasks") or ():
            yield group["Name"], task


def placed_at(job: JobData, address: Address) -> JobData:
    return job | {"Region": address.region, "Namespace": address.namespace, "ID": address.id}


def unplaced(job: JobData) -> JobData:
    """A job's region and namespace are part of its address, not of its spec."""
    return job | {"Region": None, "Namespace": None}


def stamped(job: JobData, stamp: str) -> JobData:
    return job | {"Meta": (job.get("Meta") or {}) | {STAMP: stamp}}


def unstamped(job: JobData) -> JobData:
    meta = job.get("Meta") or {}
    return job | {"Meta": {name: text for name, text in meta.items() if name != STAMP}}


def without_meta(job: JobData, patterns: Collection[str]) -> JobData:
    if not patterns:
        return job
    meta = job.get("Meta") or {}
    return job | {"Meta": {name: text for name, text in meta.items() if not _matches(name, patterns)}}


def with_meta_of(job: JobData, meta: Mapping[str, str], patterns: Collection[str]) -> JobData:
    """With those keys of `meta` that match. The stamp is ours, whatever the patterns."""
    kept = {name: text for name, text in meta.items() if _matches(name, patterns) and name != STAMP}
    return job | {"Meta": (job.get("Meta") or {}) | kept} if kept else job


def _matches(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def without_bookkeeping(stored: JobData) -> JobData:
    """A stored job's settings, less what Nomad changes by itself."""
    job = _copy({name: value for name, value in stored.items() if name not in _BOOKKEEPING})
    policies = [group["Scaling"] for group in _groups(job) if group.get("Scaling")]
    for _, task in _tasks(job):
        policies += task.get("ScalingPolicies") or ()
    for policy in policies:
        for name in _SCALING_BOOKKEEPING:
            policy.pop(name, None)
    return job


def without_repeats(stored: JobData) -> JobData:
    """A stored job with one copy of each constraint that Nomad adds whether or not it is there.

    It adds another each time that a stored job is sent back, as by `nomad job start` or `nomad job revert`.
    """
    job = _copy(stored)
    for block in _constrained_blocks(job):
        kept: list[JobData] = []
        for constraint in block["Constraints"]:
            if not _is_repeated_by_nomad(constraint) or constraint not in kept:
                kept.append(constraint)
        block["Constraints"] = kept
    return job


def with_repeats(stored: JobData, times: int) -> JobData:
    """A job without repeats, as Nomad stores it once it has been sent back so many times."""
    job = _copy(stored)
    for block in _constrained_blocks(job):
        block["Constraints"] += list(filter(_is_repeated_by_nomad, block["Constraints"])) * times
    return job


def _constrained_blocks(job: JobData) -> list[dict[str, Any]]:
    blocks = [*_groups(job), *(task for _, task in _tasks(job))]
    return [block for block in blocks if block.get("Constraints")]


def _is_repeated_by_nomad(constraint: JobData) -> bool:
    """Those for a workload identity and for a Consul partition."""
    attribute = constraint["LTarget"]
    if (attribute, constraint["Operand"], constraint["RTarget"]) == _IDENTITY_CONSTRAINT:
        return True
    return _CONSUL_PARTITION.fullmatch(attribute) is not None


def without_sizes(job: JobData, counts_of: Collection[str], *, resources_too: bool) -> JobData:
    job = _copy(job)
    for group in _groups(job):
        if group["Name"] in counts_of:
            group["Count"] = None
    if resources_too:
        for _, task in _tasks(job):
            task["Resources"] = None
    return job


def with_counts(job: JobData, counts: Mapping[str, int]) -> JobData:
    """Each count is held within the limits of its group's `scaling` block."""
    job = _copy(job)
    for data, group in zip(_groups(job), NomadJob.of(job).groups, strict=True):
        if group.name not in counts:
            continue
        count = counts[group.name]
        if group.scaling:
            # Unless it is written out, the least allowed follows the jobspec's count. It must not follow the new one.
            least = group.count if group.scaling.min is None else group.scaling.min
            data["Scaling"]["Min"] = least
            if group.scaling.max is not None:
                count = min(count, group.scaling.max)
            count = max(count, least)
        data["Count"] = count
    return job


def with_groups_renamed(job: JobData, suffix: str) -> JobData:
    job = _copy(job)
    for group in _groups(job):
        group["Name"] += suffix
    return job


def with_resources_of(job: JobData, other: JobData) -> JobData:
    resources = {(group, task["Name"]): task["Resources"] for group, task in _tasks(other)}
    job = _copy(job)
    for group, task in _tasks(job):
        if (group, task["Name"]) in resources:
            task["Resources"] = resources[group, task["Name"]]
    return job


def with_values_of(rendered: JobData, stored: JobData) -> JobData:
    """A rendered job with a stored one's value in each setting that it has. Nomad fills the others in."""

    def merged(ours: Any, theirs: Any, name: str = "") -> Any:
        if not ours:
            return ours
        if isinstance(ours, dict) and isinstance(theirs, dict) and name not in _MAPS:
            return {key: merged(value, theirs.get(key), key) for key, value in ours.items()}
        if isinstance(ours, list) and isinstance(theirs, list) and isinstance(ours[0], dict):
            return [merged(*pair) for pair in zip(ours, theirs, strict=False)]
        return theirs

    job: JobData = merged(rendered, stored)
    return job
