"""The jobs of one environment at one commit."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from nomad_ci.address import Address
from nomad_ci.config.settings import Config, JobOptions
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
    """The jobs that can be read, with their run-time inputs, and by key those that cannot."""

    snapshot: Snapshot
    env: str
    targets: Mapping[Address, Target]
    unreadable: Mapping[str, Unreadable]

    @cached_property
    def by_key(self) -> dict[str, Target]:
        return {target.key: target for target in self.targets.values()}

    @cached_property
    def _keys_by_name(self) -> dict[str, list[str]]:
        return consistency.keys_by_name(self.snapshot.lock, self.env)

    def address_of(self, key: str) -> Address:
        if key in self.by_key:
            return self.by_key[key].address
        return Address("", "", key, "jobspec")

    def id_of(self, key: str) -> str:
        if key in self.by_key:
            return self.by_key[key].address.id
        return self.unreadable[key].id

    @cached_property
    def prerequisites(self) -> dict[Address, tuple[Address, ...]]:
        """What each job waits for, in the order of their jobspecs' paths."""
        waits_for = consistency.prerequisites(self.snapshot.config, self.snapshot.lock, self.env)
        return {
            self.address_of(key): tuple(map(self.address_of, waits_for.get(key, ())))
            for key in sorted([*self.by_key, *self.unreadable])
        }

    def options_of(self, entry: Entry) -> JobOptions:
        """Whether or not this commit still has the job."""
        return self.snapshot.config.options(entry.jobspec, self.env, entry.instance)

    def leaves_out(self, jobspec: str, instance: str) -> bool:
        """Whether the jobspec is there, and the config keeps it out of this environment."""
        config = self.snapshot.config
        if self.snapshot.tree.resolve(jobspec).kind != "file":
            return False
        envs = config.options(jobspec, self.env, instance).envs
        return not config.selects(jobspec) or (envs is not None and self.env not in envs)

    def commands(self, target: Target | None = None) -> Commands:
        """For hints about one job, or without one about the whole environment."""
        env = commands_for(self.snapshot.config, self.env).env
        if not target:
            return Commands(env)
        job_id = target.job.id
        if self._keys_by_name.get(job_id) == [target.key] and not job_id.startswith("-"):
            return Commands(env, job_id)
        return Commands(env, f"./{target.key}" if target.key.startswith("-") else target.key)

    def triggers_of(self, target: Target) -> list[str]:
        """The keys of the jobs that its `trigger_jobs` name."""
        keys: list[str] = []
        for name in target.options.trigger_jobs:
            keys += self._keys_by_name.get(name, ())
        return [key for key in keys if key != target.key]


def commands_for(config: Config, env: str) -> Commands:
    return Commands(env if len(config.envs) > 1 else None)


def take_inventory(snapshot: Snapshot, env: str, runtime: Runtime, entries: Entries) -> Inventory:
    last_with_key = {entry.key: entry for entry in sorted(entries.values(), key=_creation)}
    unreadable = {job.key: job for job in snapshot.lock.unreadable if job.env == env}
    found = defaultdict[Address, list[Target]](list)
    for job in snapshot.lock.jobs:
        if job.env != env:
            continue
        expected = Address(runtime.region_for(job.region), job.namespace or runtime.namespace, job.id)
        try:
            target = make_target(snapshot, job, runtime, entries.get(expected) or last_with_key.get(job.key))
            found[target.address].append(target)
        except Failure as error:
            unreadable[job.key] = Unreadable(env, job.jobspec, job.id, error.problems, job, job.instance)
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
    return {job.key: consistency.as_duplicate(job, jobs) for job in jobs}
