"""The lock as text. The layout is chosen so that branches which edit different files merge cleanly."""

import functools
import json
import operator
import re
from collections.abc import Iterator
from typing import Any

from nomad_ci.core import disk
from nomad_ci.core.problems import failure
from nomad_ci.git.tree import LOCK_FILE
from nomad_ci.lock.model import Job, Lock, Resource

VERSION = 1

_HEADER = (
    f"# Written by nomad-ci. To update it, or to settle a merge conflict, run `nomad-ci lock`.\nversion = {VERSION}\n"
)
_FOOTER = "\n# end\n"
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f\x7f]')
_TEXTS = ("id", "namespace", "region", "workdir", "home", "template")
_RESOURCE_TEXTS = ("kind", "name", "namespace", "region", "job", "group", "task", "source")
_LISTS = ("typed_vars", "var_files", "files", "links", "runtime_files", "trigger_files")
_texts_of, _lists_of = operator.attrgetter(*_TEXTS), operator.attrgetter(*_LISTS)


@functools.cache
def _quote(text: str) -> str:
    if not _NEEDS_ESCAPE.search(text):
        return f'"{text}"'
    return '"' + _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04X}", text) + '"'


def _table_name(env: str, jobspec: str, instance: str) -> str:
    name = f"{_quote(env)}.{_quote(jobspec)}"
    return f"{name}.instances.{_quote(instance)}" if instance else name


def _job_table(job: Job) -> str:
    table = f"\n[jobs.{_table_name(job.env, job.jobspec, job.instance)}]\n"
    for name, text in zip(_TEXTS, _texts_of(job), strict=True):
        if text:
            table += f"{name} = {_quote(text)}\n"
    for name, value in sorted(job.vars.items()):
        table += f"vars.{_quote(name)} = {_quote(value)}\n"
    for name, paths in zip(_LISTS, _lists_of(job), strict=True):
        if paths:
            table += f"{name} = [\n  " + ",\n  ".join(map(_quote, paths)) + ",\n]\n"
    if job.source:
        table += f"source = {_quote(job.source)}\n"
    return table


def _resource_lines(resource: Resource) -> Iterator[str]:
    yield f"\n[resources.{_table_name(resource.env, resource.path, '')}]\n"
    for name in _RESOURCE_TEXTS:
        if text := getattr(resource, name):
            yield f"{name} = {_quote(text)}\n"


def dumps(lock: Lock) -> bytes:
    in_order = sorted(lock.jobs, key=lambda job: (job.env, job.jobspec, job.instance))
    jobs = map(_job_table, in_order)
    files = (f'\n[files.{_quote(path)}]\noid = "{oid}"\n' for path, oid in sorted(lock.oids.items()))
    by_place = sorted(lock.resources, key=lambda resource: (resource.env, resource.path))
    resources = (line for resource in by_place for line in _resource_lines(resource))
    return "".join([_HEADER, *jobs, *resources, *files, _FOOTER]).encode()


def is_same(written: bytes | None, fresh: bytes) -> bool:
    """Whether the written lock is the fresh one. Git may have checked it out with other line endings."""
    return written is not None and written.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n") == fresh


class RecordedJobs:
    """The jobs that a written lock names. It is searched, not parsed, which is fast and survives a merge conflict."""

    def __init__(self, written: bytes | None) -> None:
        self._ids = dict(re.findall(rb'\n\[jobs\.(.*)\]\r?\nid = (".*")', written or b""))

    def id_at(self, env: str, jobspec: str, instance: str) -> str | None:
        quoted = self._ids.get(disk.encode(_table_name(env, jobspec, instance)))
        if quoted is None:
            return None
        try:
            return str(json.loads(quoted))
        except ValueError:
            return None


def refuse_newer(written: bytes | None) -> None:
    versions = re.findall(rb"(?m)^version = (\d{1,9})\r?$", (written or b"")[:1000])
    newest = max(map(int, versions), default=VERSION)
    if newest > VERSION:
        raise failure(
            "newer-format",
            f"the lock has format {newest}, and this nomad-ci knows only format {VERSION}",
            "Upgrade nomad-ci: move the hook's `rev` and the Action's version forward together.",
            LOCK_FILE,
            2,
        )


def loads(written: bytes | None) -> Lock | None:
    """The lock that a text holds. None if it is missing, conflicted or corrupt."""
    import tomllib

    from nomad_ci import schemas

    refuse_newer(written)
    try:
        data = tomllib.loads(disk.decode_leniently(written or b""))
    except (ValueError, RecursionError):
        return None
    if schemas.violations("lock", data):
        return None
    jobs = []
    for env, tables in data.get("jobs", {}).items():
        for jobspec, table in tables.items():
            instances = table.get("instances", {"": table})
            jobs += [_job(env, jobspec, own | {"instance": name}) for name, own in instances.items()]
    oids = {path: table["oid"] for path, table in data.get("files", {}).items()}
    if not all(path in oids for job in jobs for path in job.paths):
        return None
    resources = []
    for env, tables in data.get("resources", {}).items():
        resources += [Resource(env, path, **table) for path, table in tables.items()]
    return Lock(tuple(jobs), oids, resources=tuple(resources))


def _job(env: str, jobspec: str, table: dict[str, Any]) -> Job:
    fields: dict[str, Any] = table | {name: tuple(table.get(name, ())) for name in _LISTS}
    return Job(env, jobspec, **fields)
