"""What the config needs, so that each job is either deployed as it should be or left out with a reason."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from nomad_ci.config.settings import CONFIG_FILE, JOBSPEC_SUFFIXES, Config
from nomad_ci.core import disk
from nomad_ci.core.cache import Cache
from nomad_ci.core.problems import Failure, Problem
from nomad_ci.git.tree import Tree
from nomad_ci.hcl.nodes import HclError
from nomad_ci.init import resource_specs, tables
from nomad_ci.init.importer.comparison import Comparison
from nomad_ci.init.importer.jobs import Skipped
from nomad_ci.init.resource_specs import FoundSpec
from nomad_ci.init.tables import Table
from nomad_ci.lock import build
from nomad_ci.lock.model import Lock, Unreadable
from nomad_ci.resources import hcl1
from nomad_ci.secrecy import looks_secret


class Exclusion(NamedTuple):
    """Why a jobspec is left out."""

    problem: Problem
    shared_id: str | None = None  # of its job, if another jobspec defines that too
    has_twins: bool = False  # whether those others are left out with it


@dataclass
class Proposal:
    """Additions to a config, which may be an empty one. `new` has those of `tables` that it lacks."""

    base: Config
    base_excludes: Callable[[str], bool]
    tables: list[Table]
    new: list[Table]
    include: list[str] = field(default_factory=list)
    exclusions: dict[str, Exclusion] = field(default_factory=dict)
    lock: Lock = field(default_factory=Lock)  # as it is with all of the jobs in
    specs: list[FoundSpec] = field(default_factory=list)

    @property
    def jobs(self) -> dict[str, dict[str, Any]]:
        return tables.as_config(self.new, self.tables)

    @property
    def secrets(self) -> list[str]:
        """The variables that a deploy must be given, and that are no value for `--var`."""
        imported = {variable.name for table in self.tables for variable in table.job.run_time}
        unset = {name for job in self.lock.jobs for name, variable in job.variables.items() if not variable.has_value}
        return sorted(name for name in unset if name in imported or looks_secret(name))

    @property
    def whole_include(self) -> list[str]:
        """The value for `include`. It replaces the usual patterns, so they are repeated."""
        usual = self.base.data.get("include", [f"*{suffix}" for suffix in JOBSPEC_SUFFIXES])
        return [*usual, *map(tables.pattern_for, self.include)]

    def config(self) -> Config:
        wanted = {tables.pattern_for(table.job.jobspec) for table in self.new}
        kept = [pattern for pattern in self.base.data.get("exclude", ()) if pattern not in wanted]
        data = {
            **self.base.data,
            "include": self.whole_include,
            "exclude": [*kept, *map(tables.pattern_for, self.exclusions)],
            "jobs": {**self.base.data.get("jobs", {}), **self.jobs},
        }
        return Config(data)


def start(base: Config, imported: list[Table]) -> Proposal:
    configured = {pattern for pattern, _ in base.tables}
    new = [table for table in imported if tables.pattern_for(table.job.jobspec) not in configured]
    plain = dict.fromkeys(table.job.jobspec for table in new if "template" not in table.job.options)
    is_excluded = tables.exclusion_test(base)
    include = [path for path in plain if not base.selects(path) and not is_excluded(path)]
    return Proposal(base, is_excluded, imported, new, include)


def settle(proposal: Proposal, skipped: list[Skipped], tree: Tree, cache: Cache) -> None:
    """Tries the config out. Other jobspecs give way first, so that one which Terraform deploys keeps its ID."""

    def try_out() -> None:
        proposal.lock = build.build(tree, proposal.config(), cache)

    try_out()
    if _follow_terraform(proposal, skipped):
        try_out()
    if _exclude_unreadable(proposal, tree):
        try_out()
    _switch_off_unreadable(proposal, tree)
    _switch_off_differing(proposal, tree)
    if any(table.fault for table in proposal.new):
        try_out()
    proposal.specs = resource_specs.find(tree, proposal.base, proposal.lock, cache)


def _follow_terraform(proposal: Proposal, skipped: list[Skipped]) -> bool:
    """Excludes the jobspecs of resources that are not imported, and the rivals of those that Terraform deploys."""
    imported = {table.job.jobspec for table in proposal.tables}
    unwanted = {path: item for item in skipped for path in item.reads if path not in imported}
    deployed = imported | {path for path, item in unwanted.items() if item.is_deployed}
    proposal.exclusions |= _rivals(proposal.lock, deployed)
    for job in proposal.lock.everything:
        if job.jobspec in unwanted and not proposal.base.tables_for(job.jobspec):
            proposal.exclusions[job.jobspec] = Exclusion(unwanted[job.jobspec].problem)
    return bool(proposal.exclusions)


def _exclude_unreadable(proposal: Proposal, tree: Tree) -> bool:
    imported = {table.job.jobspec for table in proposal.tables}
    unreadable = [job for job in proposal.lock.unreadable if job.jobspec not in imported]
    for job in unreadable:
        exclusion = Exclusion(_explained(tree, job, is_imported=False))
        if job.job:  # it could be read, so its fault is that it shares its address
            exclusion = exclusion._replace(shared_id=job.id, has_twins=True)
        proposal.exclusions.setdefault(job.jobspec, exclusion)
    return bool(unreadable)


def _switch_off_unreadable(proposal: Proposal, tree: Tree) -> None:
    """An imported job keeps its table, so that mending it is all that is left to do."""
    unreadable = {job.key: job for job in proposal.lock.unreadable}
    readable = {job.key for job in proposal.lock.jobs}
    for table in proposal.new:
        if table.key in unreadable:
            table.fault = _explained(tree, unreadable[table.key], is_imported=True)
        elif table.key not in readable and not proposal.base_excludes(table.job.jobspec):
            message = "Terraform submits this file, but no job was found in it"
            table.fault = Problem("syntax", message, "Give it a `job` block.", table.job.jobspec)


def _switch_off_differing(proposal: Proposal, tree: Tree) -> None:
    """Switches off the jobs that nomad-ci could deploy, but not as Terraform does."""
    locked = {job.key: job for job in proposal.lock.jobs}
    comparison = Comparison(tree, proposal.config())
    for table in proposal.new:
        if not table.fault and table.key in locked:
            table.fault = comparison.difference(table.job, locked[table.key])


def _rivals(lock: Lock, deployed: set[str]) -> Iterator[tuple[str, Exclusion]]:
    """Jobspecs that would overwrite a job of Terraform's, even one that cannot be read here."""
    owners = {job.id: job.jobspec for job in lock.unreadable if job.jobspec in deployed and not job.job}
    whole = [*lock.jobs, *(job.job for job in lock.unreadable if job.job)]
    by_address = {job.address: job.jobspec for job in whole if job.jobspec in deployed}
    for job in whole:
        owner = by_address.get(job.address) or owners.get(job.id)
        if owner and job.jobspec not in deployed:
            message = f"the job `{job.id}` is also defined by {owner}, which is the one that Terraform deploys"
            hint = "Delete this one, or give it another ID or namespace."
            yield job.jobspec, Exclusion(Problem("duplicate-job", message, hint, job.jobspec), job.id)


def _explained(tree: Tree, job: Unreadable, *, is_imported: bool) -> Problem:
    """The jobspec's first error, in the words that suit a repository that is new to nomad-ci."""
    problem = next((item for item in job.problems if item.severity == "error"), job.problems[0])
    fix = problem.hint if job.fix is None else job.fix
    if problem.code == "duplicate-job" and is_imported:
        hint = "If they go to different clusters, declare an [envs.NAME] for each, and name it in the job's `envs`."
        return replace(problem, hint=hint)
    if problem.code == "unknown-identity" and not is_imported:
        hint = (
            f"Give the variable a value in `vars` in {CONFIG_FILE}. For several jobs, write a "
            '[jobs."PATH".instances.NAME] table with the `vars` of each.'
        )
        return replace(problem, hint=hint)
    if problem.code != "syntax":
        return replace(problem, hint=fix)
    if problem.path == job.jobspec and _is_hcl1(tree, job.jobspec):
        message = f"this jobspec is valid only as HCL1, which Nomad no longer reads: {problem.message}"
        return replace(problem, message=message, hint=f"Rewrite it as HCL2. {fix}".strip())
    return problem


def _is_hcl1(tree: Tree, path: str) -> bool:
    try:
        return is_hcl1_jobspec(disk.decode(tree.read(tree.resolve(path).path), path))
    except Failure:
        return False


def is_hcl1_jobspec(source: str) -> bool:
    try:
        return [item.keys[0] for item in hcl1.parse(source)] == ["job"]
    except HclError:
        return False
