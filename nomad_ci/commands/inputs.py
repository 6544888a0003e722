"""What a run brings from outside the repository: variables, the cluster, and the names of its ledger."""

import os
import re
from collections.abc import Iterable, Mapping

from nomad_ci.commands import selection
from nomad_ci.git.repository import Repository
from nomad_ci.ledger.owner import Owner
from nomad_ci.ledger.store import Ledger
from nomad_ci.lock.model import DEFAULT_NAMESPACE, DEFAULT_REGION
from nomad_ci.lock.snapshot import Snapshot
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.connection import connect
from nomad_ci.plan.request import Origin
from nomad_ci.problems import failure, suggestion
from nomad_ci.render.runtime import ENV_PREFIX, Override, Runtime

_OVERRIDE = re.compile(r"(?:(?P<job>[^=]+):)?(?P<name>[^\W\d][\w-]*)(?:=(?P<value>.*))?", re.DOTALL)


def overrides(
    head: Snapshot, envs: list[str], assignments: Iterable[str], drops: Iterable[str] = ()
) -> tuple[Override, ...]:
    """In the order in which they apply: one for a single job outranks one for all."""
    parsed = [_override(head, envs, text, is_drop=True) for text in drops]
    parsed += [_override(head, envs, text, is_drop=False) for text in assignments]
    return tuple(sorted(parsed, key=lambda override: override.job is not None))


def _override(head: Snapshot, envs: list[str], text: str, *, is_drop: bool) -> Override:
    found = _OVERRIDE.fullmatch(text)
    if not found or (found["value"] is None) != is_drop:
        form = "--drop-var takes [JOB:]NAME" if is_drop else "--var takes [JOB:]NAME=VALUE"
        raise failure("usage", form, "For example: --var web:image_tag=1.4.2")
    scope = _job_name(head, found["job"]) if found["job"] else None
    override = Override(scope, found["name"], found["value"])
    jobs = [job for job in head.lock.jobs if job.env in envs]
    if any(map(override.applies_to, jobs)) or head.lock.unreadable:
        return override
    declared = {name for job in jobs if scope in (None, job.id, job.jobspec) for name in job.variables}
    who = f"`{found['job']}` declares no" if scope else "no job declares a"
    hint = f"{suggestion(override.name, declared)}Declare it, or drop the flag."
    raise failure("usage", f"{who} variable `{override.name}`", hint)


def _job_name(head: Snapshot, typed: str) -> str:
    known = {name for job in head.lock.everything for name in (job.id, job.jobspec)}
    if typed in known:
        return typed
    path = selection.from_root(head, typed)
    if path not in known:
        raise failure("usage", f"there is no job `{typed}`", f"{suggestion(typed, known)}See `nomad-ci list`.")
    return path


def runtime(given: tuple[Override, ...], cluster: Cluster | None) -> Runtime:
    region = os.environ.get("NOMAD_REGION") or DEFAULT_REGION
    namespace = os.environ.get("NOMAD_NAMESPACE", "")
    if namespace in ("", "*"):
        namespace = DEFAULT_NAMESPACE
    variables = {
        name.removeprefix(ENV_PREFIX): text for name, text in os.environ.items() if name.startswith(ENV_PREFIX)
    }
    if not cluster:
        return Runtime(region, namespace, given, variables)
    return Runtime(cluster.region, namespace, given, variables, lambda: cluster.own_region)


def open_cluster(environ: Mapping[str, str] = os.environ) -> Cluster:
    return Cluster(connect(environ), environ.get("NOMAD_REGION") or None)


def ledger_of(cluster: Cluster, head: Snapshot, env: str) -> Ledger:
    project = head.config.project or default_project(head.tree.repository)
    return Ledger(cluster, head.config.ledger_namespace(env), Owner(project, env))


def default_project(repository: Repository) -> str:
    if name := repository.origin_slug or repository.root_commit:
        return name
    hint = 'Add `project = "OWNER/NAME"` to nomad-ci.toml.'
    raise failure("config", "the project has no name, and there is no `origin` remote to take one from", hint)


def origin(head: Snapshot) -> Origin:
    repository = head.tree.repository
    commit = head.tree.commit or repository.find_commit("HEAD") or ""
    return Origin(commit, f"{repository.origin_slug}@{repository.root_commit}")
