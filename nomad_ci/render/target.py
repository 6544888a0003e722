"""A locked job joined with its run-time inputs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nomad_ci.config.settings import JobOptions
from nomad_ci.core import globs, links
from nomad_ci.core.address import Address
from nomad_ci.core.digests import digest
from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import Failure, failure
from nomad_ci.core.results import JobReport
from nomad_ci.ledger.entry import Entry, Given, Release
from nomad_ci.ledger.supplied import ALL_FILES, ALL_SECRETS, ENV_PREFIX
from nomad_ci.lock.model import Job
from nomad_ci.lock.snapshot import Snapshot
from nomad_ci.lock.supplied import Supplied
from nomad_ci.render.runtime import Runtime, private_files, require_text
from nomad_ci.secrecy import is_secret_variable

if TYPE_CHECKING:
    from nomad_ci.lock.analysis import Analysis


@dataclass(frozen=True)
class JobTarget:
    """A job as this run would deploy it. `job` is as the lock has it, and `resolved` has the run-time inputs in."""

    snapshot: Snapshot
    job: Job
    resolved: Job
    options: JobOptions
    address: Address
    overrides: Mapping[str, str]  # this run's --var values, and those that the ledger holds
    environment: Mapping[str, str]
    private_files: Mapping[str, bytes]
    absent: tuple[str, ...]  # run-time inputs that the last attempt had
    secret_names: Collection[str]  # of the overrides that are not to be stored
    values: Mapping[str, str]  # all that the ledger is to keep, whether or not this commit declares them
    has_new_values: bool  # this run gives, drops or promotes one
    key_at_head: str = ""  # set only where the job is kept at the commit that it serves

    @property
    def jobspec(self) -> str:
        return self.job.jobspec

    @property
    def node(self) -> Address:
        return self.address

    @property
    def key(self) -> str:
        return self.key_at_head or self.job.key

    @property
    def is_kept_at_its_commit(self) -> bool:
        return bool(self.key_at_head)

    @property
    def release(self) -> Release:
        """A working copy goes by the commit that it began from."""
        tree = self.snapshot.tree
        return Release(tree.commit or tree.repository.head or "", self.shown_overrides, self.public_environment)

    @computed_once
    def public_overrides(self) -> dict[str, str]:
        """Those that the ledger keeps."""
        return {name: text for name, text in self.overrides.items() if name not in self.secret_overrides}

    @computed_once
    def shown_overrides(self) -> dict[str, str]:
        """An earlier release may have stored a secret. To drop it would change the job, so it is only hidden."""
        return {name: text for name, text in self.public_overrides.items() if not is_secret_variable(name, text)}

    @computed_once
    def secret_overrides(self) -> dict[str, str]:
        return {name: text for name, text in self.overrides.items() if name in self.secret_names}

    @computed_once
    def secret_values(self) -> dict[str, str]:
        """Run-time variables that must never be shown, by name."""
        public = {name.removeprefix(ENV_PREFIX) for name in self.options.public_vars}
        secret = {
            name: text
            for name, text in self.environment.items()
            if name not in public or is_secret_variable(name, text)
        }
        return secret | self.secret_overrides

    @computed_once
    def public_environment(self) -> dict[str, str]:
        return {name: text for name, text in self.environment.items() if name not in self.secret_values}

    @computed_once
    def inputs(self) -> dict[str, str]:
        """Digests of all that is public, by the name that `because` gives."""
        inputs = self.snapshot.lock.inputs(self.job, self._public_run_time())
        return {name: digest([self.job.id, value], 16) for name, value in inputs.items()}

    def _public_run_time(self) -> dict[str, str]:
        run_time = {f"vars.{name}": text for name, text in self.public_overrides.items()}
        run_time |= {ENV_PREFIX + name: text for name, text in self.public_environment.items()}
        # Their names could give a secret away.
        if chosen := sorted(set(self.resolved.paths) - set(self.job.paths)):
            run_time["files chosen at run time"] = " ".join(map(self.snapshot.tree.oid, chosen))
        return run_time

    @computed_once
    def committed_input_names(self) -> set[str]:
        """Those of `inputs` that a run with no NOMAD_VAR_* has as well."""
        return self.inputs.keys() - {ENV_PREFIX + name for name in self.environment} - {"files chosen at run time"}

    @computed_once
    def fingerprint(self) -> str:
        return digest(self.inputs)

    @computed_once
    def supplied(self) -> dict[str, Given]:
        """The run-time inputs that must be given every time. The values of public ones count in `inputs`."""
        given = {}
        for name, text in self.public_environment.items():
            given[ENV_PREFIX + name] = Given("public" if text else "")
        for name, text in self.secret_values.items():
            given[ENV_PREFIX + name] = Given(self._salted(text) if text else "", is_override=name in self.overrides)
        if self.private_files:
            for path in filter(globs.matcher(self.job.runtime_files), self.private_files):
                given[path] = Given(self._salted(self.private_files[path].hex()))
        return given

    def _salted(self, text: str) -> str:
        address = self.address
        return digest(["nomad-ci", [address.region, address.namespace, address.id], text], 16)

    @property
    def unset_variables(self) -> list[str]:
        given = {*self.overrides, *self.environment}
        required = [name for name, variable in self.resolved.variables.items() if not variable.has_value]
        return [name for name in required if name not in given]

    def report(self) -> JobReport:
        url = links.job_page(self.snapshot.config.ui_url(self.job.env), self.address)
        job, address = self.job, self.address
        return JobReport(address.id, address.namespace, job.env, job.jobspec, job.files, instance=job.instance, url=url)


def make_target(
    snapshot: Snapshot,
    job: Job,
    runtime: Runtime,
    entry: Entry | None,
    inherited: Mapping[str, str] | None = None,
    promoted: Mapping[str, str] | None = None,
) -> JobTarget:
    """A job with the --var values that it has `inherited`, those `promoted` from elsewhere, and then this run's own."""
    options = snapshot.config.options(job.jobspec, job.env, job.instance)
    had = _still_expected(entry.latest.supplied, job, runtime) if entry else {}
    inherited = {
        name: text for name, text in (inherited or {}).items() if not _is_given_again(job, runtime, name, text)
    }
    declared = {name: text for name, text in (promoted or {}).items() if name in job.variables}
    values = _with_overrides(inherited | declared, job, runtime)
    overrides = {name: text for name, text in values.items() if name in job.variables}
    environment = _environment(job, runtime, had)
    files = private_files(snapshot.tree, job)
    resolved = job
    if files or _depends_on_run_time(snapshot, job, {*overrides, *environment}):
        resolved = _analyse_again(snapshot, job, options, overrides, environment, files)
    takers = {name for name, variable in resolved.variables.items() if variable.takes_environment} - overrides.keys()
    environment = {name: environment[name] for name in sorted(takers & environment.keys())}
    expected = takers | (_secret_overrides_in(had, job) - overrides.keys())
    absent = [ENV_PREFIX + name for name in sorted(expected - environment.keys()) if ENV_PREFIX + name in had]
    absent += _absent_secrets(takers, had, environment) + _absent_files(job, had, files)
    address = _address(resolved, runtime, entry)
    secret = _secret_names(job, runtime, overrides, had)
    kept = {name: text for name, text in values.items() if name not in secret}
    has_new_values = kept != {name: text for name, text in inherited.items() if name not in secret}
    target = JobTarget(
        snapshot,
        job,
        resolved,
        options,
        address,
        overrides,
        environment,
        files,
        tuple(absent),
        secret,
        kept,
        has_new_values,
    )
    for name, text in target.public_environment.items():
        require_text(text, f"`{ENV_PREFIX}{name}`")
    return target


def _still_expected(had: Mapping[str, Given], job: Job, runtime: Runtime) -> dict[str, Given]:
    """The run-time inputs that the last attempt had, less those that --drop-var says to go without."""
    expected = dict(had)
    for name in {
        override.name for override in runtime.overrides if override.value is None and override.applies_to(job)
    }:
        key, group = (ENV_PREFIX + name, ALL_SECRETS) if name in job.variables else (name, ALL_FILES)
        if key in expected:
            del expected[key]
        elif group in expected:  # the ledger knows only their number
            expected[group] = replace(expected[group], count=expected[group].count - 1)
    return expected


def _is_given_again(job: Job, runtime: Runtime, name: str, stored: str) -> bool:
    """Whether a secret that the first release stored now comes as a NOMAD_VAR_*, and so need be kept no longer."""
    is_the_same = (
        name in job.variables and job.variables[name].takes_environment and runtime.environment.get(name) == stored
    )
    return is_the_same and is_secret_variable(name, stored)


def _with_overrides(stored: Mapping[str, str], job: Job, runtime: Runtime) -> dict[str, str]:
    values = dict(stored)
    for override in runtime.overrides:
        if not override.applies_to(job):
            continue
        if override.value is None:
            values.pop(override.name, None)
        else:
            values[override.name] = override.value
    return values


def _secret_names(job: Job, runtime: Runtime, overrides: Mapping[str, str], had: Mapping[str, Given]) -> set[str]:
    """Of this run's own --var values. One that was taken for a secret before stays one, whatever its name."""
    given = runtime.names_given_to(job) & overrides.keys()
    return {
        name for name in given if is_secret_variable(name, overrides[name]) or name in _secret_overrides_in(had, job)
    }


def _environment(job: Job, runtime: Runtime, had: Mapping[str, Given]) -> dict[str, str]:
    """An unset secret reaches a workflow as an empty string, so one that has become empty counts as missing."""
    values = {}
    for name in job.variables.keys() & runtime.environment.keys():
        before = had.get(ENV_PREFIX + name)
        had_value = before is not None and before != Given("")
        if runtime.environment[name] or not had_value:
            values[name] = runtime.environment[name]
    return values


def _secret_overrides_in(had: Mapping[str, Given], job: Job) -> set[str]:
    names = {name.removeprefix(ENV_PREFIX) for name, given in had.items() if given.is_override}
    return names & job.variables.keys()


def _absent_secrets(takers: set[str], had: Mapping[str, Given], environment: Mapping[str, str]) -> list[str]:
    """For a job with so many that the ledger knows only their number."""
    if ALL_SECRETS not in had:
        return []
    unlisted = [name for name in takers if ENV_PREFIX + name not in had]
    is_short = sum(bool(environment.get(name)) for name in unlisted) < min(had[ALL_SECRETS].count, len(unlisted))
    return [ALL_SECRETS] if is_short else []


def _absent_files(job: Job, had: Mapping[str, Given], files: Mapping[str, bytes]) -> list[str]:
    if not had or not job.runtime_files:
        return []
    is_run_time = globs.matcher(job.runtime_files)
    if ALL_FILES in had:
        is_short = sum(map(is_run_time, files)) < had[ALL_FILES].count
        return [ALL_FILES] if is_short else []
    return [path for path in had if path not in files and is_run_time(path)]


def _depends_on_run_time(snapshot: Snapshot, job: Job, given: set[str]) -> bool:
    """Whether the job's files or address could be other than the lock says."""
    if not given.isdisjoint((*job.path_variables, *job.identity_variables)):
        return True
    return bool(job.runtime_files) or any(map(snapshot.tree.is_filtered, job.committed_var_files))


def _address(resolved: Job, runtime: Runtime, entry: Entry | None) -> Address:
    """Where a variable that this run lacks would say, the job is taken to be where it was."""
    region, namespace = resolved.region, runtime.namespace
    if entry and "region" in resolved.late_identity:
        region = entry.region
    if entry and "namespace" in resolved.late_identity:
        namespace = entry.namespace
    return Address(runtime.region_for(region), resolved.namespace or namespace, resolved.id)


def _analyse_again(
    snapshot: Snapshot,
    job: Job,
    options: JobOptions,
    overrides: Mapping[str, str],
    environment: Mapping[str, str],
    files: Mapping[str, bytes],
) -> Job:
    resolved = analyse_privately(snapshot, job, options, Supplied(overrides, environment, files)).job
    if not job.template or job.is_widened:
        return resolved
    # Placeholders may steer a template down another branch than the real values do, and need its files.
    return resolved._replace(
        files=tuple(sorted({*job.files, *resolved.files})), links=tuple(sorted({*job.links, *resolved.links}))
    )


def analyse_privately(snapshot: Snapshot, job: Job, options: JobOptions, supplied: Supplied) -> "Analysis":
    """Analyses a job with its run-time inputs. An error that could quote one of them loses its details."""
    from nomad_ci.lock.analysis import analyse_one

    try:
        return analyse_one(snapshot.tree, job, options, supplied)
    except Failure as error:
        overrides = supplied.overrides
        has_secret_override = any(map(is_secret_variable, overrides, overrides.values()))
        if not (supplied.environment or supplied.files or has_secret_override):
            raise
        first = error.problems[0]
        message = f"with this run's variables and files, the job cannot be evaluated here ({first.code})"
        hint = "Check their values. `nomad job run -output` shows the details, which may be secret."
        if job.is_computed:
            hint = (
                "Check their values; the details could hold a secret, and are hidden. A value fills a template as it "
                "is, so one with quotes, backslashes, newlines or `${` must be escaped there."
            )
        path = first.path if first.path in job.var_files else job.jobspec
        raise failure(first.code, message, hint, path, first.line) from None
