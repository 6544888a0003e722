"""A job together with its run-time inputs: `--var`, `NOMAD_VAR_*` and files that are never committed."""

import glob
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from nomad_ci import disk, globs
from nomad_ci.address import Address
from nomad_ci.config.settings import JobOptions
from nomad_ci.digests import digest
from nomad_ci.ledger.entry import Entry
from nomad_ci.lock.model import DEFAULT_NAMESPACE, Job
from nomad_ci.lock.snapshot import Snapshot
from nomad_ci.problems import Failure, Problem, failure
from nomad_ci.render.secrecy import looks_secret
from nomad_ci.results import JobReport

ENV_PREFIX = "NOMAD_VAR_"
_FLAG = "flag "  # marks the digest of a secret that came by --var, and so outranked the var files


@dataclass(frozen=True)
class VarFlag:
    job: str | None
    name: str
    value: str | None  # None drops one that was given earlier

    def applies_to(self, job: Job) -> bool:
        return self.name in job.variables and self.job in (None, job.id, job.jobspec)


@dataclass(frozen=True)
class Runtime:
    """What this run brings, besides the commit."""

    region: str
    namespace: str = DEFAULT_NAMESPACE
    flags: tuple[VarFlag, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Target:
    """`job` is as the lock has it; `resolved` is as it comes out with the run-time inputs."""

    snapshot: Snapshot
    job: Job
    resolved: Job
    options: JobOptions
    address: Address
    flags: Mapping[str, str]
    environment: Mapping[str, str]
    private_files: Mapping[str, bytes]  # run-time files, and filtered ones that analysis needed
    absent: tuple[str, ...]  # run-time inputs that the last attempt had

    @cached_property
    def public_flags(self) -> dict[str, str]:
        return {name: value for name, value in self.flags.items() if not looks_secret(name)}

    @cached_property
    def secret_values(self) -> dict[str, str]:
        """Run-time variables that must never be shown, by name."""
        public = {name.removeprefix(ENV_PREFIX) for name in self.options.public_vars}
        secret = {name: text for name, text in self.environment.items() if name not in public or looks_secret(name)}
        return secret | {name: text for name, text in self.flags.items() if name not in self.public_flags}

    @cached_property
    def inputs(self) -> dict[str, str]:
        """Digests of all that is public, by the name that `because` gives."""
        inputs = self.snapshot.lock.inputs(self.job) | {
            f"vars.{name}": text for name, text in self.public_flags.items()
        }
        inputs |= {ENV_PREFIX + name: text for name, text in self.environment.items() if name not in self.secret_values}
        # Their names could give a secret away.
        if chosen := sorted(set(self.resolved.paths) - set(self.job.paths)):
            inputs["files chosen at run time"] = " ".join(map(self.snapshot.tree.oid, chosen))
        return {name: digest([self.job.id, value], 16) for name, value in inputs.items()}

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.inputs)

    @cached_property
    def supplied(self) -> dict[str, str]:
        """Salted digests of the run-time inputs that must be given every time. Public ones count in `inputs`."""
        given = {ENV_PREFIX + name: "public" if text else "" for name, text in self.environment.items()}
        given |= {ENV_PREFIX + name: text and self._salted(text) for name, text in self.secret_values.items()}
        given |= {
            ENV_PREFIX + name: _FLAG + given[ENV_PREFIX + name]
            for name in self.secret_values.keys() & self.flags.keys()
        }
        is_runtime = globs.matcher(self.job.runtime_files) if self.private_files else bool
        return given | {path: self._salted(data.hex()) for path, data in self.private_files.items() if is_runtime(path)}

    def _salted(self, text: str) -> str:
        return digest(["nomad-ci", self.address[:3], text], 16)

    @property
    def unset_variables(self) -> list[str]:
        given = {*self.flags, *self.environment}
        return [
            name for name, variable in self.resolved.variables.items() if not variable.has_value and name not in given
        ]

    def report(self) -> JobReport:
        return JobReport(self.address.id, self.address.namespace, self.job.env, self.job.jobspec, self.job.files)


def make_target(snapshot: Snapshot, job: Job, runtime: Runtime, last: Entry | None) -> Target:
    options = snapshot.config.options(job.jobspec, job.env)
    flags = {name: value for name, value in (last.vars if last else {}).items() if name in job.variables}
    for flag in (flag for flag in runtime.flags if flag.applies_to(job)):
        flags = {name: value for name, value in (flags | {flag.name: flag.value}).items() if value is not None}
    had = last.supplied if last else {}
    # An unset secret reaches a workflow as an empty string.
    environment = {
        name: text
        for name in job.variables.keys() & runtime.environment.keys()
        if (text := runtime.environment[name]) or not had.get(ENV_PREFIX + name)
    }
    files = _private_files(snapshot, job)
    resolved = job
    is_steered = not {*flags, *environment}.isdisjoint((*job.path_variables, *job.identity_variables))
    if (
        is_steered
        or files
        or job.runtime_files
        or (job.var_files and any(map(snapshot.tree.is_filtered, job.committed_var_files)))
    ):
        resolved = _analyse_again(snapshot, job, options, flags, environment, files)
    is_open = {name for name, variable in resolved.variables.items() if variable.takes_environment} - flags.keys()
    environment = {name: environment[name] for name in sorted(is_open & environment.keys())}
    was_flag = {
        name for name in job.variables.keys() - flags.keys() if had.get(ENV_PREFIX + name, "").startswith(_FLAG)
    }
    absent = [
        ENV_PREFIX + name for name in sorted((is_open | was_flag) - environment.keys()) if ENV_PREFIX + name in had
    ]
    absent += [path for path in had if path not in files and globs.matcher(job.runtime_files)(path)]
    place = {name: getattr(last, name) for name in resolved.late_identity} if last else {}
    address = Address(
        resolved.region or place.get("region") or runtime.region,
        resolved.namespace or place.get("namespace") or runtime.namespace,
        resolved.id,
    )
    return Target(snapshot, job, resolved, options, address, flags, environment, files, tuple(absent))


def _private_files(snapshot: Snapshot, job: Job) -> dict[str, bytes]:
    tree, files = snapshot.tree, {}
    for pattern in job.runtime_files:
        for path in _on_disk(tree.repository.root, pattern):
            files[path] = disk.read_if_present(os.path.join(tree.repository.root, path))
    for path in (*job.committed_var_files, *(job.files if job.is_widened else ())):
        if tree.is_filtered(path):
            files[path] = tree.read_unfiltered(path)
    return {path: content for path, content in files.items() if content is not None}


def _on_disk(root: str, pattern: str) -> list[str]:
    if os.path.isfile(os.path.join(root, pattern)):
        return [pattern]
    options = globs.alternatives(globs.rooted(pattern)) if globs.is_glob(pattern) else [f"{pattern}/**"]
    found = {
        path for option in options for path in glob.glob(option, root_dir=root, recursive=True, include_hidden=True)
    }
    return sorted(path for path in found if os.path.isfile(os.path.join(root, path)) and not path.startswith(".git/"))


def _analyse_again(
    snapshot: Snapshot,
    job: Job,
    options: JobOptions,
    flags: Mapping[str, str],
    environment: Mapping[str, str],
    files: Mapping[str, bytes],
) -> Job:
    """A run-time value can lead to files, or to a namespace, that the lock could not know."""
    from nomad_ci.lock.analysis import Supplied, analyse_one

    try:
        return analyse_one(snapshot.tree, job, options, Supplied(flags, environment, files)).job
    except Failure as error:
        if not environment and not files and not any(map(looks_secret, flags)):
            raise
        # The details could quote a secret.
        first: Problem = error.problems[0]
        message = f"with this run's variables and files, the job cannot be evaluated here ({first.code})"
        hint = "Check their values. `nomad job run -output` shows the details, which may be secret."
        raise failure(
            first.code,
            message,
            hint,
            first.path if first.path in (*job.var_files, job.jobspec) else job.jobspec,
            first.line,
        ) from None
