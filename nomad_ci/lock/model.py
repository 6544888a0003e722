"""The lock as a value."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.core.address import DEFAULT_NAMESPACE, DEFAULT_REGION, VOLUME_KINDS, Address, Kind, key_of
from nomad_ci.core.problems import Problem, count_of
from nomad_ci.core.results import JobReport
from nomad_ci.core.shape import Shape

# The two ways in which a job can need a file, as `absence_message` starts.
READ_BY_JOB = "the job reads"
NAMED_AS_VAR_FILE = "`var_files` names"

Syntax = Literal["hcl", "hcl-json", "api-json"]


class Variable(NamedTuple):
    """What we know of a declared variable without its value."""

    has_value: bool
    takes_environment: bool  # NOMAD_VAR_* counts only where no var file or `vars` sets it


class Job(NamedTuple):
    """One jobspec's job in one environment: its identity, and all that it is made from."""

    env: str
    jobspec: str
    id: str
    workdir: str
    namespace: str | None = None
    region: str | None = None
    home: str | None = None
    vars: Mapping[str, str] = {}
    var_files: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    runtime_files: tuple[str, ...] = ()
    trigger_files: tuple[str, ...] = ()
    instance: str = ""
    template: str | None = None
    typed_vars: tuple[str, ...] = ()  # those of `vars` that fill a template with something other than a string

    # Known from analysis, and not written to the lock.
    syntax: Syntax = "hcl"
    variables: Mapping[str, Variable] = {}
    path_variables: tuple[str, ...] = ()
    identity_variables: tuple[str, ...] = ()
    late_identity: tuple[str, ...] = ()  # "namespace" or "region", where only a run-time variable gives it
    apparent_shape: Shape = Shape()  # for when the job cannot be rendered
    is_widened: bool = False
    is_random: bool = False
    is_computed: bool = False  # whether it has a template to fill, or a var file that calls functions
    source: str | None = None  # where the jobspec is a symlink, the file that it leads to

    @property
    def key(self) -> str:
        return key_of(self.jobspec, self.instance)

    @property
    def address(self) -> Address:
        return Address(self.region or DEFAULT_REGION, self.namespace or DEFAULT_NAMESPACE, self.id)

    @property
    def spec_file(self) -> str:
        return self.source or self.jobspec

    @property
    def committed_var_files(self) -> tuple[str, ...]:
        if not self.runtime_files:
            return self.var_files
        return tuple(path for path in self.var_files if path not in self.runtime_files)

    @property
    def paths(self) -> tuple[str, ...]:
        """Every committed file that bears on the job."""
        return (self.spec_file, *self.committed_var_files, *self.files, *self.links, *self.trigger_files)

    def is_made_from(self, path: str) -> bool:
        return _is_within(path, (*self.paths, *self.runtime_files))

    def report(self) -> JobReport:
        return JobReport(self.id, self.address.namespace, self.env, self.jobspec, self.files, instance=self.instance)


@dataclass(frozen=True)
class JobspecProblem(Problem):
    """A problem with a jobspec whose hint has a general part, such as the advice to exclude the file.

    `fix` is the rest of the hint, for `init`, which does the excluding itself.
    """

    fix: str = ""


def without_fix(problem: Problem) -> Problem:
    """The problem as reports and comments hold it, without a `fix`."""
    return Problem(**{name: value for name, value in vars(problem).items() if name != "fix"})


def absence_message(subject: str, path: str, state: str) -> str:
    return f"{subject} `{path}`, which {state}"


class Unreadable(NamedTuple):
    """A jobspec that cannot be used. Without a `job`, `id` is what its label suggests."""

    env: str
    jobspec: str
    id: str
    problems: tuple[Problem, ...]
    job: Job | None = None
    instance: str = ""
    fix: str | None = None  # of its first error, if that is a `JobspecProblem`

    @property
    def is_only_out_of_order(self) -> bool:
        """Whether all is known of it but what it waits for."""
        return all(problem.code == "dependency" for problem in self.problems)

    @property
    def key(self) -> str:
        return key_of(self.jobspec, self.instance)


class Resource(NamedTuple):
    """One spec's resource in one environment. One with `problems` cannot be used, and may be known only by its path."""

    env: str
    path: str
    kind: Kind
    name: str
    namespace: str | None = None  # of a volume, or of the job that a policy is bound to
    region: str | None = None
    job: str = ""
    group: str = ""
    task: str = ""
    source: str | None = None  # where the spec is a symlink, the file that it leads to
    problems: tuple[Problem, ...] = ()

    @property
    def spec_file(self) -> str:
        return self.source or self.path

    @property
    def address(self) -> Address:
        return self.address_in(DEFAULT_REGION, DEFAULT_NAMESPACE)

    def address_in(self, region: str, namespace: str) -> Address:
        """Its address, with this region and namespace where it names none."""
        if self.kind not in VOLUME_KINDS:
            return Address(self.region or region, "", self.name, self.kind)
        return Address(self.region or region, self.namespace or namespace, self.name, self.kind)

    def is_made_from(self, path: str) -> bool:
        return _is_within(path, (self.path, self.spec_file))

    def report(self) -> JobReport:
        return JobReport(self.name, self.address.namespace, self.env, self.path, kind=self.kind)


@dataclass(frozen=True)
class Lock:
    """The jobs and resources of one tree, with the object ID of every file that they are made from."""

    jobs: tuple[Job, ...] = ()
    oids: Mapping[str, str] = field(default_factory=dict)
    unreadable: tuple[Unreadable, ...] = ()
    notices: tuple[Problem, ...] = ()  # problems that belong to no unreadable jobspec
    resources: tuple[Resource, ...] = ()  # those that cannot be used included

    @property
    def problems(self) -> list[Problem]:
        of_jobs = (problem for job in self.unreadable for problem in job.problems)
        of_resources = (problem for resource in self.resources for problem in resource.problems)
        return list(dict.fromkeys([*of_jobs, *of_resources, *self.notices]))

    @property
    def is_whole(self) -> bool:
        """Whether all that the config selects could be read."""
        return not self.unreadable and not any(resource.problems for resource in self.resources)

    @property
    def tally(self) -> str:
        jobs = count_of(len(self.jobs), "job")
        return f"{jobs}, {count_of(len(self.resources), 'resource')}" if self.resources else jobs

    @property
    def everything(self) -> list[Job | Unreadable]:
        return [*self.jobs, *self.unreadable]

    @cached_property
    def _by_key(self) -> dict[tuple[str, str], Job]:
        return {(job.env, job.key): job for job in self.jobs}

    def job(self, env: str, key: str) -> Job | None:
        return self._by_key.get((env, key))

    def inputs(self, job: Job, run_time: Mapping[str, str] | None = None) -> dict[str, str]:
        """All that a job is made from, by path or setting name. Its fingerprint is a digest of this."""
        settings = _settings(job) | dict(run_time or {})
        # A file in the root can have a setting's name, as `vars.env` does.
        files = {f"./{path}" if path in settings else path: self.oids[path] for path in job.paths}
        return files | settings

    def resource_inputs(self, resource: Resource) -> dict[str, str]:
        """All that a resource is made from, as `inputs`. A policy's binding is in the config, not in its file."""
        inputs = {resource.spec_file: self.oids.get(resource.spec_file, "")}
        if resource.kind == "acl_policy" and (resource.job or resource.namespace):
            inputs[CONFIG_FILE] = "\n".join((resource.namespace or "", resource.job, resource.group, resource.task))
        return inputs


def _is_within(path: str, own_paths: tuple[str, ...]) -> bool:
    folder = posixpath.join(path, "")
    return path == "." or any(own == path or own.startswith(folder) for own in own_paths)


def _settings(job: Job) -> dict[str, str]:
    own_folder = posixpath.dirname(job.jobspec) or "."
    # A trigger that the job also reads would otherwise leave no trace here.
    read_triggers = {job.spec_file, *job.var_files, *job.files}.intersection(job.trigger_files)
    options = {
        "workdir": "" if job.workdir == own_folder else job.workdir,
        "var_files": "\n".join(job.var_files) if len(job.var_files) > 1 else "",
        "runtime_files": "\n".join(job.runtime_files),
        "trigger_files": "\n".join(sorted(read_triggers)),
        "home": job.home or "",
        "template": " ".join((job.template, *job.typed_vars)) if job.template else "",
    }
    variables = {f"vars.{name}": value for name, value in job.vars.items()}
    return variables | {name: value for name, value in options.items() if value}
