"""The one resolver of names: from what a user typed to environments, paths, jobs and resources."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from nomad_ci.config.settings import Config
from nomad_ci.core.address import Address, key_of
from nomad_ci.core.hints import pasteable
from nomad_ci.core.problems import Failure, Problem, failure, some_of, suggestion
from nomad_ci.lock.model import Job
from nomad_ci.lock.snapshot import Snapshot


class Candidate(NamedTuple):
    """A job or resource that a name can stand for, and where git defines it, or once did."""

    address: Address
    jobspec: str
    instance: str = ""

    @property
    def key(self) -> str:
        return key_of(self.jobspec, self.instance)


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
        flags = " or ".join(pasteable("--env", known) for known in config.envs)
        hint = f"Add {flags}. In the Action, set the input `env`."
        raise failure("usage", "there is more than one environment", hint)
    return env


def from_root(snapshot: Snapshot, path: str) -> str:
    """A path as typed, from the current folder if it exists there, and otherwise from the root, as git writes it."""
    return _native_from_root(snapshot.tree.repository.root, path).replace(os.path.sep, "/")


def _native_from_root(root: str, path: str) -> str:
    if not os.path.lexists(path) and not os.path.isabs(path) and os.path.lexists(os.path.join(root, path)):
        return os.path.normpath(path)
    folder, name = os.path.split(os.path.abspath(path))
    try:
        return os.path.relpath(os.path.join(os.path.realpath(folder), name), os.path.realpath(root))
    except ValueError:  # it is on another drive
        return path


def jobs_at(head: Snapshot, env: str) -> list[Candidate]:
    """The jobs of a commit, readable or not. Only a run knows their regions."""
    candidates = []
    for job in head.lock.everything:
        if job.env == env:
            named = job.namespace if isinstance(job, Job) else None
            address = Address("", named or os.environ.get("NOMAD_NAMESPACE", ""), job.id)
            candidates.append(Candidate(address, job.jobspec, job.instance))
    return candidates


def resources_at(head: Snapshot, env: str) -> list[Candidate]:
    return [Candidate(resource.address, resource.path) for resource in head.lock.resources if resource.env == env]


def matching(head: Snapshot, candidates: Sequence[Candidate], name: str) -> list[Candidate]:
    """What one name stands for. It is an ID, `NAMESPACE/ID`, a key or a path, and a job outranks a resource."""

    def called(text: str) -> list[Candidate]:
        return [item for item in candidates if text in (item.address.id, item.address.name, item.jobspec, item.key)]

    found = called(name) or called(from_root(head, name))
    jobs = [item for item in found if not item.address.is_resource]
    return jobs or found


def resolve(head: Snapshot, candidates: Sequence[Candidate], names: Sequence[str], see: str) -> list[Candidate]:
    """What some names stand for. A path names all of its instances, and an ID one job. `see` lists the candidates."""
    chosen = []
    for name in names:
        found = matching(head, candidates, name)
        if not found:
            guess = suggestion(name, [item.address.id for item in candidates if not item.address.is_resource])
            raise failure("usage", f"there is no job `{name}`", f"{guess}See {see}.")
        instances = {item.instance for item in found if item.address.id != name}
        if not found[0].address.is_resource and len(found) > max(len(instances), 1):
            raise _ambiguous(name, found)
        chosen += found
    return list(dict.fromkeys(chosen))


def _ambiguous(name: str, jobs: list[Candidate]) -> Failure:
    choices = [job.address.name for job in jobs]
    if len(set(choices)) < len(jobs):
        choices = [job.key for job in jobs]
    hint = f"Name one of these: {some_of(f'`{choice}`' for choice in choices)}."
    return failure("usage", f"`{name}` could mean more than one job", hint)


def keys_by_environment(
    head: Snapshot, envs: Sequence[str], names: Sequence[str], *, takes_resources: bool = True
) -> dict[str, list[str]]:
    """The environments that hold any of what is named, each with the keys of what it holds. Without names, all."""
    if not names:
        return {env: [] for env in envs}
    chosen, unknown = {}, list(names)
    for env in envs:
        candidates = jobs_at(head, env)
        if takes_resources:
            candidates += resources_at(head, env)
        if here := [name for name in names if matching(head, candidates, name)]:
            chosen[env] = [item.key for item in resolve(head, candidates, here, "`nomad-ci list`")]
            unknown = [name for name in unknown if name not in here]
    if unknown:
        raise _not_in_commit(head, envs, unknown[0])
    return chosen


def _not_in_commit(head: Snapshot, envs: Sequence[str], name: str) -> Failure:
    """A jobspec that cannot be read may be the one that is meant, so its errors come too."""
    known = {text for env in envs for job in jobs_at(head, env) for text in (job.address.id, job.jobspec, job.key)}
    nameless = [job for job in head.lock.unreadable if job.env in envs and not job.job]
    if nameless:
        paths = some_of(dict.fromkeys(job.jobspec for job in nameless))
        message = f"the job `{name}` was not found, but may be in {paths}, which cannot be read"
        causes = dict.fromkeys(problem for job in nameless for problem in job.problems)
        return Failure(*causes, Problem("usage", message, f"{suggestion(name, known)}Fix that first."))
    message = f"there is no job `{name}`"
    if len(envs) < len(head.config.envs):
        message += f" in `{envs[0]}`"
    return failure("usage", message, f"{suggestion(name, known)}See `nomad-ci list`.")


def as_in_lock(head: Snapshot, name: str) -> str:
    """A job's name as the lock has it, in whichever environment: its ID, its key or its jobspec's path."""
    known = {text for job in head.lock.everything for text in (job.id, job.jobspec, job.key)}
    for text in (name, from_root(head, name)):
        if text in known:
            return text
    for env in head.config.envs:
        if found := [job.key for job in jobs_at(head, env) if job.address.name == name]:
            return found[0]
    raise failure("usage", f"there is no job `{name}`", f"{suggestion(name, known)}See `nomad-ci list`.")
