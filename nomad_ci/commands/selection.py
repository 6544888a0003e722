"""Turning what the user typed into environments, jobs and paths."""

import os
from collections.abc import Iterable

from nomad_ci.config.settings import Config
from nomad_ci.lock import consistency
from nomad_ci.lock.model import Job
from nomad_ci.lock.snapshot import Snapshot
from nomad_ci.problems import failure, some_of, suggestion
from nomad_ci.results import JobReport


def environments(config: Config, name: str | None) -> list[str]:
    if not name:
        return config.envs
    if name not in config.envs:
        hint = f"{suggestion(name, config.envs)}The environments are: {', '.join(config.envs)}."
        raise failure("usage", f"there is no environment `{name}`", hint)
    return [name]


def one_environment(config: Config, name: str | None) -> str:
    env, *others = environments(config, name)
    if others:
        raise failure("usage", "there is more than one environment", f"Pick one with --env: {', '.join(config.envs)}.")
    return env


def from_root(snapshot: Snapshot, path: str) -> str:
    """A path as typed, from the current folder if it exists there, and otherwise from the root."""
    root = snapshot.tree.repository.root
    if not os.path.lexists(path) and not os.path.isabs(path) and os.path.lexists(os.path.join(root, path)):
        return os.path.normpath(path)
    folder, name = os.path.split(os.path.abspath(path))
    return os.path.relpath(os.path.join(os.path.realpath(folder), name), root)


def jobspecs(snapshot: Snapshot, env: str, names: Iterable[str]) -> list[str]:
    known = consistency.jobspecs_by_name(snapshot.lock, env)
    chosen = []
    for name in names:
        found = known.get(name) or known.get(from_root(snapshot, name))
        if not found:
            message = f"there is no job `{name}`"
            if len(snapshot.config.envs) > 1:
                message += f" in `{env}`"
            raise failure("usage", message, f"{suggestion(name, known)}See `nomad-ci list`.")
        if len(found) > 1:
            hint = f"Name its jobspec instead: {some_of(found)}."
            raise failure("usage", f"more than one job has the ID `{name}`", hint)
        chosen += found
    return list(dict.fromkeys(chosen))


def job_report(job: Job) -> JobReport:
    return JobReport(job.id, job.address.namespace, job.env, job.jobspec, job.files)
