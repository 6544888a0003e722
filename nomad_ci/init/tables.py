"""The `[jobs]` tables and var files for the jobs that Terraform deploys."""

import itertools
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from nomad_ci.config.settings import Config
from nomad_ci.core import disk, globs
from nomad_ci.core.address import key_of
from nomad_ci.core.problems import Problem
from nomad_ci.init.importer import printing
from nomad_ci.init.importer.jobs import Imported

_VAR_FILE_SUFFIX = ".vars.hcl"  # not .tfvars, which most Terraform repositories ignore
_VAR_FILE_HEADING = "# Variables for nomad-ci, imported from Terraform. Paths start at this folder.\n"
_BLAND_NAMES = ("", "app", "job", "main", "nomad", "this")

Settings = dict[str, Any]


@dataclass
class Table:
    """One imported job's place in the config. With a `fault`, the job is switched off."""

    job: Imported
    instance: str
    var_file: str | None = None
    fault: Problem | None = None

    @property
    def key(self) -> str:
        return key_of(self.job.jobspec, self.instance)


def lay_out(imported: list[Imported]) -> list[Table]:
    """Jobs that share a jobspec become its instances."""
    by_jobspec = defaultdict[str, list[Imported]](list)
    for job in imported:
        by_jobspec[job.jobspec].append(job)
    return [
        Table(job, name) for jobs in by_jobspec.values() for job, name in zip(jobs, _instance_names(jobs), strict=True)
    ]


def _instance_names(jobs: list[Imported]) -> list[str]:
    """A name for each job: what sets its Terraform address apart from the others."""
    if len(jobs) == 1:
        return [""]
    addresses = [job.origin.words for job in jobs]
    shared = set(addresses[0]).intersection(*addresses)
    names: dict[str, None] = {}
    for words in addresses:
        stem = _slug("-".join(word for word in words if word not in shared)) or _slug(words[-1]) or "job"
        names[next(name for name in _numbered(stem) if name not in names)] = None
    return list(names)


def _slug(text: str) -> str:
    unaccented = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w.-]+", "-", unaccented).strip("_.-")[:80]


def _numbered(stem: str) -> Iterator[str]:
    yield stem
    for number in itertools.count(2):
        yield f"{stem}-{number}"


def write_var_files(root: str, tables: list[Table]) -> list[str]:
    """Writes each var file into its root module's folder, where its paths mean what they did. Returns the new ones."""
    written = []
    taken: set[str] = set()
    for table in tables:
        if not table.job.var_file:
            continue
        content = disk.encode(_VAR_FILE_HEADING + printing.var_file(table.job.var_file))
        for stem in _numbered(_var_file_stem(table)):
            path = posixpath.join(table.job.origin.root, stem + _VAR_FILE_SUFFIX)
            full_path = os.path.join(root, path)
            if path.lower() in taken:
                continue
            if not os.path.lexists(full_path):
                disk.replace_file(full_path, content)
                written.append(path)
                break
            if os.path.isfile(full_path) and disk.read_if_present(full_path) == content:  # from an earlier run
                break
        taken.add(path.lower())
        table.var_file = path
    return written


def _var_file_stem(table: Table) -> str:
    """The jobspec's own name, unless that says nothing."""
    origin = table.job.origin
    names = [posixpath.basename(table.job.jobspec).split(".")[0], origin.name]
    names += [caller.name for caller in reversed(origin.module.callers)]
    stem = next((name for name in names if name not in _BLAND_NAMES), "job")
    return _slug(f"{stem}-{table.instance}") or "job"


def settings_of(table: Table, everything: Collection[Table]) -> Settings:
    job = table.job
    settings: Settings = dict(job.options)
    if table.var_file:
        settings["var_files"] = [table.var_file]
    if job.vars:
        settings["vars"] = job.vars
    if job.after and (earlier := _names_of(job.after, everything)):
        settings["depends_on"] = earlier
    if table.fault:
        settings["envs"] = []
    return settings


def _names_of(jobs: list[Imported], everything: Collection[Table]) -> list[str]:
    """A path stands for all of its instances."""
    wanted = set(map(id, jobs))
    in_use = [table for table in everything if not table.fault]
    partly = {table.job.jobspec for table in in_use if id(table.job) not in wanted}
    chosen = [table for table in in_use if id(table.job) in wanted]
    return list(dict.fromkeys(table.key if table.job.jobspec in partly else table.job.jobspec for table in chosen))


def as_config(tables: list[Table], everything: Collection[Table]) -> dict[str, Settings]:
    """The config's `jobs`. What all instances of a jobspec share goes into the jobspec's own table."""
    jobs: dict[str, Settings] = {}
    for jobspec, group in itertools.groupby(tables, lambda table: table.job.jobspec):
        own = {table.instance: settings_of(table, everything) for table in group}
        first = next(iter(own.values()))
        shared = {name: value for name, value in first.items() if all(each.get(name) == value for each in own.values())}
        if "" not in own:
            shared["instances"] = {
                instance: {name: value for name, value in settings.items() if name not in shared}
                for instance, settings in own.items()
            }
        if shared:
            jobs[pattern_for(jobspec)] = shared
    return jobs


def exclusion_test(config: Config) -> Callable[[str], bool]:
    return globs.matcher(map(posixpath.normpath, config.data.get("exclude", ())))


def pattern_for(path: str) -> str:
    """The path as the config must spell it."""
    if globs.is_glob(path):
        path = globs.escape(path)
    return re.sub("[\ud800-\udfff]", "?", path)  # TOML cannot hold bytes that are not UTF-8
