"""The jobs of one environment at one commit."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from nomad_ci.address import Address
from nomad_ci.config.settings import Config
from nomad_ci.hints import Commands
from nomad_ci.ledger.entry import Entry
from nomad_ci.lock import consistency
from nomad_ci.lock.model import Unreadable
from nomad_ci.lock.snapshot import Snapshot
from nomad_ci.problems import Failure
from nomad_ci.render.runtime import Runtime
from nomad_ci.render.target import Target, make_target

Entries = Mapping[Address, Entry]


@dataclass(frozen=True)
class Inventory:
    """The jobs that can be read, with their run-time inputs, and by path the jobspecs that cannot."""

    snapshot: Snapshot
    env: str
    targets: Mapping[Address, Target]
    unreadable: Mapping[str, Unreadable]

    @cached_property
    def by_jobspec(self) -> dict[str, Target]:
        return {target.jobspec: target for target in self.targets.values()}

    @cached_property
    def _jobspecs_by_name(self) -> dict[str, list[str]]:
        return consistency.jobspecs_by_name(self.snapshot.lock, self.env)

    def address_of(self, jobspec: str) -> Address:
        if jobspec in self.by_jobspec:
            return self.by_jobspec[jobspec].address
        return Address("", "", jobspec, "jobspec")

    def id_of(self, jobspec: str) -> str:
        if jobspec in self.by_jobspec:
            return self.by_jobspec[jobspec].address.id
        return self.unreadable[jobspec].id

    @cached_property
    def prerequisites(self) -> dict[Address, tuple[Address, ...]]:
        """What each job waits for, in the order of their jobspecs' paths."""
        waits_for = consistency.prerequisites(self.snapshot.config, self.snapshot.lock, self.env)
        return {
            self.address_of(jobspec): tuple(map(self.address_of, waits_for.get(jobspec, ())))
            for jobspec in sorted([*self.by_jobspec, *self.unreadable])
        }

    def commands(self, target: Target | None = None) -> Commands:
        """For hints about one job, or without one about the whole environment."""
        env = commands_for(self.snapshot.config, self.env).env
        if not target:
            return Commands(env)
        job_id = target.job.id
        if self._jobspecs_by_name.get(job_id) == [target.jobspec] and not job_id.startswith("-"):
            return Commands(env, job_id)
        return Commands(env, f"./{target.jobspec}" if target.jobspec.startswith("-") else target.jobspec)

    def triggers_of(self, target: Target) -> list[str]:
        """The jobspecs that its `trigger_jobs` name."""
        jobspecs: list[str] = []
        for name in target.options.trigger_jobs:
            jobspecs += self._jobspecs_by_name.get(name, ())
        return [jobspec for jobspec in jobspecs if jobspec != target.jobspec]


def commands_for(config: Config, env: str) -> Commands:
    return Commands(env if len(config.envs) > 1 else None)


def take_inventory(snapshot: Snapshot, env: str, runtime: Runtime, entries: Entries) -> Inventory:
    last_at_path = {entry.jobspec: entry for entry in sorted(entries.values(), key=_creation)}
    unreadable = {job.jobspec: job for job in snapshot.lock.unreadable if job.env == env}
    found = defaultdict[Address, list[Target]](list)
    for job in snapshot.lock.jobs:
        if job.env != env:
            continue
        expected = Address(runtime.region_for(job.region), job.namespace or runtime.namespace, job.id)
        try:
            target = make_target(snapshot, job, runtime, entries.get(expected) or last_at_path.get(job.jobspec))
            found[target.address].append(target)
        except Failure as error:
            unreadable[job.jobspec] = Unreadable(env, job.jobspec, job.id, error.problems, job)
    targets = {}
    for address, sharing in found.items():
        if len(sharing) == 1:
            targets[address] = sharing[0]
        else:
            unreadable |= _duplicates(sharing)
    return Inventory(snapshot, env, targets, unreadable)


def _creation(entry: Entry) -> int:
    registration = entry.latest.registration
    return registration.created if registration else 0


def _duplicates(sharing: list[Target]) -> dict[str, Unreadable]:
    jobs = [target.job for target in sharing]
    return {
        job.jobspec: Unreadable(job.env, job.jobspec, job.id, (consistency.duplicate_problem(job, jobs),), job)
        for job in jobs
    }
