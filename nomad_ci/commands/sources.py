"""What `--from` names: another environment's ledger in this cluster, or the file that its `status` wrote."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Annotated

import msgspec

from nomad_ci.commands import names, runs
from nomad_ci.core import disk, limits
from nomad_ci.core.address import key_of
from nomad_ci.core.options import Options
from nomad_ci.core.problems import Failure, failure, suggestion
from nomad_ci.core.results import Standing
from nomad_ci.explain.status import Status
from nomad_ci.ledger import format_2
from nomad_ci.ledger.entry import Release
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.plan.run import Run
from nomad_ci.plan.source import Source
from nomad_ci.plan.world import PreviewWorld
from nomad_ci.report.json_output import VERSION

_MOST_BYTES = 10 * limits.FILE_BYTES


class _Row(msgspec.Struct):
    """A job or resource of a status, as far as it is read here."""

    env: str
    health: str
    drift: str | None
    last_state: str | None
    fingerprint: str | None
    since: str | None


class _JobRow(_Row):
    """A job of a status."""

    id: str
    jobspec: str
    instance: str | None
    release: Release | None


class _ResourceRow(_Row):
    """A resource of a status."""

    path: str


class _StatusFile(msgspec.Struct):
    """What `status --format json` prints."""

    version: int
    project: str
    time: Annotated[datetime, msgspec.Meta(tz=True)]  # without a zone, it would be read in that of this machine
    jobs: list[_JobRow]
    resources: list[_ResourceRow]


def with_source(run: Run, cluster: Cluster | None) -> Run:
    name, envs = run.options.from_, run.head.config.envs
    if name is None:
        return run
    names.one_environment(run.head.config, run.options.env)
    if name in envs:
        return replace(run, source=_from_ledger(run, name, cluster))
    if os.path.isfile(name):
        return replace(run, source=_from_file(run, name))
    others = ", ".join(env for env in envs if env != run.env) or "none"
    hint = f"{suggestion(name, envs)}Name another environment (there are: {others}), or the file that its status wrote."
    raise failure("usage", f"--from names `{name}`, which is neither an environment nor a file", hint)


def _from_ledger(run: Run, env: str, cluster: Cluster | None) -> Source:
    if env == run.env:
        message = f"--from names `{env}`, the very environment that this run is for"
        raise failure("usage", message, "Name the one that goes before it, or leave `--from` out.")
    if not cluster:
        raise failure("usage", f"only the cluster knows what `{env}` runs", f"Plan with it, or {_how_to_write(env)}")
    theirs = replace(run, env=env, base=None, options=Options(), named=(), runtime=replace(run.runtime, overrides=()))
    ledger = runs.loaded_ledger(theirs, cluster)
    if not ledger.header:
        message = f"`{env}` has never been deployed to this cluster, so it has proved nothing"
        raise failure("not-proved", message, f"Deploy it first. If it has a cluster of its own, {_how_to_write(env)}")
    status = Status(PreviewWorld(theirs, ledger))
    return Source(run.workspace, run.head, env, status.recorded, status.look_at)


def _from_file(run: Run, path: str) -> Source:
    status, project = _read(path), runs.project_of(run.head)
    if status.project != project:
        raise _unusable(f"it is of the project `{status.project}`, and this is `{project}`", path)
    envs = sorted({row.env for row in (*status.jobs, *status.resources)} - {run.env})
    if not envs:
        raise _unusable(f"it has no job of any environment but this one, `{run.env}`", path)
    if len(envs) > 1:
        raise _unusable(f"it has several environments: {', '.join(envs)}", path)
    [env] = envs
    if env not in run.head.config.envs:
        raise _unusable(f"it is of `{env}`, and the config has no such environment", path)
    standings = _standings(run, status, env)
    jobs = {key: standing for key, standing in standings.items() if standing.release}
    return Source(run.workspace, run.head, env, jobs, standings.get, status.time.timestamp())


def _read(path: str) -> _StatusFile:
    if os.path.getsize(path) > _MOST_BYTES:
        raise failure("limit", f"a status file has at most {_MOST_BYTES:,} bytes", "Name the file of a status.", path)
    try:
        status = msgspec.convert(json.loads(disk.read_if_present(path) or b""), _StatusFile)
    except json.JSONDecodeError as error:
        raise _unusable("it is cut short, or is not JSON", path, error.lineno) from None
    except (ValueError, RecursionError) as error:
        why = f" ({error})" if isinstance(error, msgspec.ValidationError) else ""
        raise _unusable(f"it is not what a `status` that worked writes in this release{why}", path) from None
    if status.version != VERSION:
        message = f"the status has version {status.version}, and this nomad-ci knows only version {VERSION}"
        raise failure("newer-format", message, "Upgrade nomad-ci. Nothing was changed.", path)
    return status


def _standings(run: Run, status: _StatusFile, env: str) -> Mapping[str, Standing]:
    """While a job is being renamed it has two rows, and the one with HEAD's ID counts."""
    ids = {job.key: job.id for job in run.head.lock.everything if job.env == env}
    standings = {row.path: _standing(row, None) for row in status.resources if row.env == env}
    for row in status.jobs:
        key = key_of(row.jobspec, row.instance or "")
        if row.env == env and (key not in standings or ids.get(key) == row.id):
            standings[key] = _standing(row, row.release)
    return standings


def _standing(row: _Row, release: Release | None) -> Standing:
    standing = Standing(
        None, row.health, row.drift, False, row.last_state, since=row.since, fingerprint=row.fingerprint
    )
    if not release:
        return standing
    public, _ = format_2.split_secrets(release.vars)
    return standing._replace(commit=release.commit, release=msgspec.structs.asdict(release) | {"vars": public})


def _how_to_write(env: str) -> str:
    return f"pass `--from` the file that `nomad-ci status --format json --env {env}` prints."


def _unusable(why: str, path: str, line: int | None = None) -> Failure:
    hint = "Nothing was changed. Write it again, with `nomad-ci status --format json --env NAME` for that environment."
    return failure("status-file", f"the status cannot be used: {why}", hint, path, line)
