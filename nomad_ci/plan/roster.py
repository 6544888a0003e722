"""The jobs of one environment at one commit, matched with the ledger's entries."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from nomad_ci.address import Address
from nomad_ci.config.settings import JobOptions
from nomad_ci.digests import digest
from nomad_ci.ledger.entry import Entry
from nomad_ci.lock import consistency
from nomad_ci.lock.model import Unreadable
from nomad_ci.lock.snapshot import Snapshot
from nomad_ci.plan.removals import Fate, Orphan
from nomad_ci.problems import Failure
from nomad_ci.render.target import Runtime, Target, make_target
from nomad_ci.results import JobReport

Entries = Mapping[Address, Entry]

_STOP_OPTIONS = ("deregister_on_destroy", "deregister_on_id_change", "purge_on_destroy")
_DEFAULTS = JobOptions()


@dataclass(frozen=True)
class Roster:
    """Both mappings are by jobspec."""

    snapshot: Snapshot
    env: str
    targets: Mapping[str, Target]
    unreadable: Mapping[str, Unreadable]

    @cached_property
    def by_address(self) -> dict[Address, Target]:
        return {target.address: target for target in self.targets.values()}

    @cached_property
    def prerequisites(self) -> dict[str, list[str]]:
        return consistency.prerequisites(self.snapshot.config, self.snapshot.lock, self.env)

    @cached_property
    def _jobspecs(self) -> dict[str, list[str]]:
        return consistency.jobspecs_by_name(self.snapshot.lock, self.env)

    def name(self, jobspec: str) -> str:
        return self.targets[jobspec].address.id if jobspec in self.targets else self.unreadable[jobspec].id

    def triggers_of(self, target: Target) -> list[str]:
        named = (jobspec for name in target.options.trigger_jobs for jobspec in self._jobspecs.get(name, ()))
        return [jobspec for jobspec in named if jobspec != target.job.jobspec]

    def run_key(self, target: Target, revisions: Mapping[str, str], commit: str) -> dict[str, str]:
        """The state of a job's triggers. It runs again when any part differs from its last attempt's."""
        key = {f"trigger_jobs.{self.name(jobspec)}": revisions.get(jobspec, "") for jobspec in self.triggers_of(target)}
        if target.options.trigger_files:
            key["trigger_files"] = digest({path: self.snapshot.lock.oids[path] for path in target.job.trigger_files})
        return key | ({"always": commit} if target.options.always else {})

    def unreadable_report(self, jobspec: str) -> JobReport:
        job = self.unreadable[jobspec]
        namespace = job.job.address.namespace if job.job else "default"
        return JobReport(
            job.id, namespace, job.env, jobspec, change="changed", because=(jobspec,), problems=job.problems
        )

    def orphans(self, entries: Entries) -> Iterator[Orphan]:
        for entry in sorted(entries.values(), key=lambda entry: entry.address):
            if entry.address not in self.by_address and entry.jobspec not in self.unreadable:
                fate = self._fate(entry)
                if entry.state != "released" or fate == "deleted":
                    # Its table in the config may have gone with it, so either the old or the new setting can spare it.
                    options = {**{name: getattr(_DEFAULTS, name) for name in _STOP_OPTIONS}, **entry.stop_options}
                    options |= stop_options(self.snapshot.config.options(entry.jobspec, self.env))
                    yield Orphan(entry, fate, options)

    def _fate(self, entry: Entry) -> Fate:
        config, jobspec = self.snapshot.config, entry.jobspec
        if successor := self.targets.get(jobspec):
            job = successor.job
            is_implicit = {"region": not job.region, "namespace": not job.namespace, "id": False}
            moved = [name for name in is_implicit if getattr(entry, name) != getattr(successor.address, name)]
            return "displaced" if all(is_implicit[name] for name in moved) else "renamed"
        if self.snapshot.tree.resolve(jobspec).kind != "file":
            return "deleted"
        envs = config.options(jobspec, self.env).envs
        return "emptied" if config.selects(jobspec) and (envs is None or self.env in envs) else "deselected"


def stop_options(options: JobOptions) -> dict[str, bool]:
    """Those that differ from their defaults."""
    return {
        name: getattr(options, name) for name in _STOP_OPTIONS if getattr(options, name) != getattr(_DEFAULTS, name)
    }


def assemble(snapshot: Snapshot, env: str, runtime: Runtime, entries: Entries) -> Roster:
    by_jobspec = {entry.jobspec: entry for entry in sorted(entries.values(), key=lambda entry: entry.created)}
    unreadable = {job.jobspec: job for job in snapshot.lock.unreadable if job.env == env}
    sharing = defaultdict[Address, list[Target]](list)
    for job in (job for job in snapshot.lock.jobs if job.env == env):
        expected = Address(job.region or runtime.region, job.namespace or runtime.namespace, job.id)
        try:
            target = make_target(snapshot, job, runtime, entries.get(expected) or by_jobspec.get(job.jobspec))
            sharing[target.address].append(target)
        except Failure as error:
            unreadable[job.jobspec] = Unreadable(env, job.jobspec, job.id, error.problems, job)
    for jobs in ([target.job for target in targets] for targets in sharing.values() if len(targets) > 1):
        for job in jobs:
            unreadable[job.jobspec] = Unreadable(
                env, job.jobspec, job.id, (consistency.duplicate_problem(job, jobs),), job
            )
    targets = {found[0].job.jobspec: found[0] for found in sharing.values() if len(found) == 1}
    return Roster(snapshot, env, targets, unreadable)
