"""What a run brings from outside the repository: variables, the cluster, and the names of its ledger."""

import os
import re
from collections.abc import Iterable, Mapping

from nomad_ci.commands import selection
from nomad_ci.git.repository import Repository
from nomad_ci.ledger.store import Ledger, Owner
from nomad_ci.lock.model import DEFAULT_NAMESPACE, DEFAULT_REGION
from nomad_ci.lock.snapshot import Snapshot
from nomad_ci.nomad.api import Cluster
from nomad_ci.nomad.connection import connect
from nomad_ci.plan.survey import Origin
from nomad_ci.problems import failure, suggestion
from nomad_ci.render.target import ENV_PREFIX, Runtime, VarFlag

_VAR_FLAG = re.compile(r"(?:(?P<job>[^=]+):)?(?P<name>[^\W\d][\w-]*)(?:=(?P<value>.*))?", re.DOTALL)


def var_flags(
    head: Snapshot, envs: list[str], assignments: Iterable[str], drops: Iterable[str] = ()
) -> tuple[VarFlag, ...]:
    """A flag for one job outranks a flag for all."""
    flags = [_var_flag(head, envs, text, is_drop=True) for text in drops]
    flags += [_var_flag(head, envs, text, is_drop=False) for text in assignments]
    return tuple(sorted(flags, key=lambda flag: flag.job is not None))


def _var_flag(head: Snapshot, envs: list[str], text: str, *, is_drop: bool) -> VarFlag:
    found = _VAR_FLAG.fullmatch(text)
    if not found or (found["value"] is None) != is_drop:
        form = "--drop-var takes [JOB:]NAME" if is_drop else "--var takes [JOB:]NAME=VALUE"
        raise failure("usage", form, "For example: --var web:image_tag=1.4.2")
    jobs, scope = [job for job in head.lock.jobs if job.env in envs], found["job"]
    known = {name for job in head.lock.everything for name in (job.id, job.jobspec)}
    if scope and scope not in known and (scope := selection.from_root(head, scope)) not in known:
        raise failure(
            "usage", f"there is no job `{found['job']}`", f"{suggestion(found['job'], known)}See `nomad-ci list`."
        )
    flag = VarFlag(scope, found["name"], found["value"])
    if not any(map(flag.applies_to, jobs)) and not head.lock.unreadable:
        declared = {name for job in jobs if scope in (None, job.id, job.jobspec) for name in job.variables}
        who = f"`{found['job']}` declares no" if scope else "no job declares a"
        raise failure(
            "usage", f"{who} variable `{flag.name}`", f"{suggestion(flag.name, declared)}Declare it, or drop the flag."
        )
    return flag


def runtime(flags: tuple[VarFlag, ...], cluster: Cluster | None) -> Runtime:
    namespace = os.environ.get("NOMAD_NAMESPACE", "")
    return Runtime(
        region=cluster.region if cluster else os.environ.get("NOMAD_REGION") or DEFAULT_REGION,
        namespace=DEFAULT_NAMESPACE if namespace in ("", "*") else namespace,
        flags=flags,
        environment={
            name.removeprefix(ENV_PREFIX): text for name, text in os.environ.items() if name.startswith(ENV_PREFIX)
        },
    )


def open_cluster(environ: Mapping[str, str] = os.environ) -> Cluster:
    return Cluster(connect(environ), environ.get("NOMAD_REGION") or None)


def ledger_of(cluster: Cluster, head: Snapshot, env: str) -> Ledger:
    return Ledger(
        cluster,
        head.config.ledger_namespace(env),
        Owner(head.config.project or default_project(head.tree.repository), env),
    )


def default_project(repository: Repository) -> str:
    if name := repository.origin_slug or repository.root_commit:
        return name
    hint = 'Add `project = "OWNER/NAME"` to nomad-ci.toml.'
    raise failure("config", "the project has no name, and there is no `origin` remote to take one from", hint)


def origin(head: Snapshot) -> Origin:
    repository = head.tree.repository
    commit = head.tree.commit or repository.find_commit("HEAD") or ""
    return Origin(commit, f"{repository.origin_slug}@{repository.root_commit}")
