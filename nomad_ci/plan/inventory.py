"""The jobs and resources of one environment at one commit."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from nomad_ci.config.settings import JobOptions
from nomad_ci.core.address import Address
from nomad_ci.core.hints import Commands
from nomad_ci.core.problems import Failure
from nomad_ci.ledger.entry import Entries, Entry, Registration
from nomad_ci.lock import consistency
from nomad_ci.lock.model import Unreadable
from nomad_ci.lock.snapshot import Snapshot
from nomad_ci.plan.resources.targets import ResourceTargets, take_resources
from nomad_ci.render.runtime import Runtime
from nomad_ci.render.target import JobTarget, make_target


@dataclass(frozen=True)
class Inventory:
    """The jobs that can be read, with their run-time inputs, by key those that cannot, and the resources."""

    snapshot: Snapshot
    env: str
    targets: Mapping[Address, JobTarget]
    unreadable: Mapping[str, Unreadable]
    resources: ResourceTargets
    predecessors: Mapping[Address, Entry]  # for a renamed job, the entry whose --var values it takes along

    @cached_property
    def by_key(self) -> dict[str, JobTarget]:
        return {target.key: target for target in self.targets.values()}

    @cached_property
    def _keys_by_name(self) -> dict[str, list[str]]:
        return consistency.keys_by_name(self.snapshot.lock, self.env)

    @property
    def keys(self) -> dict[Address, str]:
        return {address: target.key for address, target in self.targets.items()}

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
            self.address_of(key): tuple(map(self.address_of, () if key in self.unreadable else waits_for.get(key, ())))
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

    def may_have(self, entry: Entry) -> bool:
        """Whether a job that cannot be deployed as it is may be the entry's."""
        if entry.key in self.unreadable:
            return True
        return any(job.is_only_out_of_order and job.id == entry.id for job in self.unreadable.values())

    def has_lost(self, address: Address, key: str) -> bool:
        """Whether nothing is left of a job or resource: neither its address, nor the file that defined it."""
        if address.is_resource:
            return not any(target.address == address or target.key == key for target in self.resources.values())
        if address in self.targets or key in self.by_key or key in self.unreadable:
            return False
        jobspec, instance = key, ""
        if key not in self.snapshot.tree.entries:
            jobspec, _, instance = key.rpartition("#")
        return not self.leaves_out(jobspec, instance)

    def commands(self, target: JobTarget | None = None) -> Commands:
        """For hints about one job, or without one about the whole environment."""
        env = Commands.for_environment(self.env, self.snapshot.config.envs).env
        if not target:
            return Commands(env)
        job_id = target.job.id
        if self._keys_by_name.get(job_id) == [target.key] and not job_id.startswith("-"):
            return Commands(env, job_id)
        return Commands(env, f"./{target.key}" if target.key.startswith("-") else target.key)

    def commands_for(self, address: Address, key: str) -> Commands:
        """For hints about a job or resource that HEAD need not have."""
        target = self.by_key.get(key)
        if target and target.address.id == address.id:
            return self.commands(target)
        return self.commands()._replace(job=key if address.is_resource else address.id)

    def triggers_of(self, target: JobTarget) -> list[str]:
        """The keys of the jobs that its `trigger_jobs` name."""
        keys: list[str] = []
        for name in target.options.trigger_jobs:
            keys += self._keys_by_name.get(name, ())
        return [key for key in keys if key != target.key]


def take_inventory(
    snapshot: Snapshot,
    env: str,
    runtime: Runtime,
    entries: Entries,
    promoted: Mapping[str, Mapping[str, str]] | None = None,
) -> Inventory:
    """`promoted` has the --var values that come from another environment, by key."""
    jobs = [job for job in snapshot.lock.jobs if job.env == env]
    expected = {
        job.key: Address(runtime.region_for(job.region), job.namespace or runtime.namespace, job.id) for job in jobs
    }
    in_use = set(expected.values())
    last_with_key, former = {}, defaultdict[str, list[Entry]](list)
    for entry in sorted((entry for entry in entries.values() if not entry.address.is_resource), key=_creation):
        last_with_key[entry.key] = entry
        if entry.address not in in_use:
            former[entry.key].append(entry)
    unreadable = {job.key: job for job in snapshot.lock.unreadable if job.env == env}
    found, predecessors = defaultdict[Address, list[JobTarget]](list), {}
    out_of_order = consistency.out_of_order(snapshot.config, snapshot.lock, env)
    for job in jobs:
        if problem := out_of_order.get(job.key):
            unreadable[job.key] = Unreadable(env, job.jobspec, job.id, (problem,), job, job.instance)
            continue
        own = entries.get(expected[job.key])
        holder = _holder_of_values(own, former[job.key])
        inherited, taken = holder.vars if holder else {}, (promoted or {}).get(job.key)
        try:
            target = make_target(snapshot, job, runtime, own or last_with_key.get(job.key), inherited, taken)
        except Failure as error:
            unreadable[job.key] = Unreadable(env, job.jobspec, job.id, error.problems, job, job.instance)
            continue
        found[target.address].append(target)
        if holder and holder.address != target.address:
            predecessors[target.address] = holder
    targets = {}
    for address, sharing in found.items():
        if len(sharing) == 1:
            targets[address] = sharing[0]
        else:
            unreadable |= _duplicates(sharing)
    return Inventory(snapshot, env, targets, unreadable, take_resources(snapshot, env, runtime, entries), predecessors)


def _holder_of_values(own: Entry | None, former: list[Entry]) -> Entry | None:
    """The entry with a job's latest --var values: its own, or one that it had under another ID or namespace."""
    if own and own.waiting:
        return own

    def recency(entry: Entry) -> tuple[bool, bool, int, int]:
        record, is_newly_given = entry.standing, entry.state == "pending" and entry.waiting is not None
        has_only_failed = entry.has_failed and not entry.deployed and not record.is_one_shot
        registration = record.registration or Registration()
        return is_newly_given, entry.is_known and not has_only_failed, registration.time, registration.index

    return max(filter(None, [own, *former]), key=recency, default=None)


def _creation(entry: Entry) -> int:
    registration = entry.latest.registration
    return registration.created if registration else 0


def _duplicates(sharing: list[JobTarget]) -> dict[str, Unreadable]:
    jobs = [target.job for target in sharing]
    return {job.key: consistency.as_duplicate(job, jobs) for job in jobs}
