"""What differs between two locks."""

from collections.abc import Mapping
from typing import NamedTuple

from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.core.problems import some_of
from nomad_ci.core.results import Delta
from nomad_ci.lock.model import Job, Lock, Resource, Unreadable


class Difference(NamedTuple):
    """One job that was added, changed or removed, with the paths and settings that made it so."""

    change: Delta
    job: Job
    because: tuple[str, ...]
    before: Job | None = None


class ResourceDifference(NamedTuple):
    """One resource that was added, changed or removed, with the paths that made it so."""

    change: Delta
    resource: Resource
    because: tuple[str, ...]


class Mention(NamedTuple):
    """A job or a resource that differs, as a message names it."""

    change: Delta
    text: str


def changed_inputs(before: Mapping[str, str], after: Mapping[str, str]) -> tuple[str, ...]:
    """The one comparison behind `diff`, `plan` and `deploy`: the paths and settings that differ."""
    if before == after:
        return ()
    names = [name for name in before.keys() | after.keys() if before.get(name) != after.get(name)]
    return tuple(sorted({name.removeprefix("./") for name in names}))


def _places(jobs: tuple[Unreadable, ...]) -> set[tuple[str, str]]:
    return {(job.env, job.key) for job in jobs}


def diff(base: Lock, head: Lock) -> list[Difference]:
    """Jobs are matched by address, so a moved jobspec is a change and a new ID is a removal and an addition."""
    before = {(job.env, job.address): job for job in base.jobs}
    after = {(job.env, job.address): job for job in head.jobs}
    unreadable = _places(head.unreadable)
    was_unreadable = _places(base.unreadable)
    edited = {path for path, _ in base.oids.items() ^ head.oids.items()}
    differences = []
    for key, job in after.items():
        if old := before.get(key):
            is_untouched = old == job and edited.isdisjoint(job.paths)
            if not is_untouched and (because := changed_inputs(base.inputs(old), head.inputs(job))):
                differences.append(Difference("changed", job, because, old))
        elif (job.env, job.key) in was_unreadable:
            differences.append(Difference("changed", job, (job.jobspec,)))
        else:
            moved = _moved(base.job(job.env, job.key), job)
            differences.append(Difference("added", job, (job.jobspec, *moved)))
    for key, job in before.items():
        if key not in after and (job.env, job.key) not in unreadable:
            cause = CONFIG_FILE if job.instance and job.spec_file in head.oids else job.jobspec
            differences.append(Difference("removed", job, (cause,), job))
    return sorted(differences, key=lambda item: (item.job.env, item.job.id, item.job.key))


def diff_resources(base: Lock, head: Lock) -> list[ResourceDifference]:
    """Matched by address, as jobs are. One whose spec cannot be read has not been removed."""
    before = {(item.env, item.address): item for item in base.resources if item.kind != "spec"}
    after = {(item.env, item.address): item for item in head.resources if not item.problems}
    unreadable = {(item.env, item.path) for item in head.resources if item.problems}
    differences = []
    for key, resource in after.items():
        if key not in before:
            differences.append(ResourceDifference("added", resource, (resource.path,)))
        elif because := changed_inputs(base.resource_inputs(before[key]), head.resource_inputs(resource)):
            differences.append(ResourceDifference("changed", resource, because))
    for key, resource in before.items():
        if key not in after and (resource.env, resource.path) not in unreadable:
            cause = CONFIG_FILE if resource.spec_file in head.oids and resource.kind == "acl_policy" else resource.path
            differences.append(ResourceDifference("removed", resource, (cause,)))
    return sorted(differences, key=lambda item: (item.resource.env, item.resource.address.name))


def changed_places(base: Lock, head: Lock) -> set[tuple[str, str]]:
    """The environment and the file, or instance, of each job and resource that differs."""
    jobs = {(item.job.env, item.job.key) for item in diff(base, head)}
    return jobs | {(item.resource.env, item.resource.path) for item in diff_resources(base, head)}


def mentions(base: Lock, head: Lock) -> list[Mention]:
    """The jobs and resources that differ, each once, though it may differ in several environments."""
    found = [(item.change, item.job.id, item.because) for item in diff(base, head)]
    found += [(item.change, item.resource.address.name, item.because) for item in diff_resources(base, head)]
    return list(dict.fromkeys(Mention(change, f"{name} ({some_of(because, 3)})") for change, name, because in found))


def _moved(old: Job | None, new: Job) -> list[str]:
    """The settings that gave a jobspec's job a new address."""
    if old is None:
        return []
    return [name for name in ("namespace", "region") if getattr(old, name) != getattr(new, name)]
