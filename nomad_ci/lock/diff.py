"""What differs between two locks."""

from collections.abc import Mapping
from dataclasses import dataclass

from nomad_ci.lock.model import Job, Lock
from nomad_ci.results import Delta


@dataclass(frozen=True)
class Difference:
    change: Delta
    job: Job
    because: tuple[str, ...]
    before: Job | None = None


def changed_inputs(before: Mapping[str, str], after: Mapping[str, str]) -> tuple[str, ...]:
    """The one comparison behind `diff`, `plan` and `deploy`: the paths and settings that differ."""
    if before == after:
        return ()
    return tuple(sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name)))


def diff(base: Lock, head: Lock) -> list[Difference]:
    """Jobs are matched by address, so a moved jobspec is a change and a new ID is a removal and an addition."""
    before = {(job.env, job.address): job for job in base.jobs}
    after = {(job.env, job.address): job for job in head.jobs}
    unreadable = {(job.env, job.jobspec) for job in head.unreadable}
    was_unreadable = {(job.env, job.jobspec) for job in base.unreadable}
    old_by_path = {(job.env, job.jobspec): job for job in base.jobs}
    differences = []
    for key, job in after.items():
        if old := before.get(key):
            if because := changed_inputs(base.inputs(old), head.inputs(job)):
                differences.append(Difference("changed", job, because, old))
        elif (job.env, job.jobspec) in was_unreadable:
            differences.append(Difference("changed", job, (job.jobspec,)))
        else:
            old = old_by_path.get((job.env, job.jobspec))
            moved = [name for name in ("namespace", "region") if old and getattr(old, name) != getattr(job, name)]
            differences.append(Difference("added", job, (job.jobspec, *moved)))
    differences += [
        Difference("removed", job, (job.jobspec,), job)
        for key, job in before.items()
        if key not in after and (job.env, job.jobspec) not in unreadable
    ]
    return sorted(differences, key=lambda item: (item.job.env, item.job.id, item.job.jobspec))
