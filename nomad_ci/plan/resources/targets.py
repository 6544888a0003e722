"""The resources of one environment at one commit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from nomad_ci.core.address import Address, configured_kind
from nomad_ci.core.digests import digest
from nomad_ci.core.hints import Commands
from nomad_ci.core.results import JobReport
from nomad_ci.ledger import transitions
from nomad_ci.ledger.entry import Entries, Given, Record, Registration, Release
from nomad_ci.lock import resources
from nomad_ci.lock.model import Resource
from nomad_ci.lock.snapshot import Snapshot
from nomad_ci.render.runtime import Runtime
from nomad_ci.resources import DRIVERS, settings
from nomad_ci.resources.fields import Data
from nomad_ci.resources.protocol import Driver, Spec


@dataclass(frozen=True)
class ResourceTarget:
    """A resource as this run would deploy it. One that has `problems` has no spec."""

    snapshot: Snapshot
    resource: Resource
    address: Address
    binds_a_stranger: bool = False  # it is a policy for a job that this environment does not have

    @property
    def node(self) -> Address:
        """Its place in a plan. Two specs that cannot be used may have one address."""
        if self.resource.problems:
            return Address("", "", self.key, "spec")
        return self.address

    @property
    def key(self) -> str:
        return self.resource.path

    @property
    def driver(self) -> Driver:
        return DRIVERS[self.address.kind]

    @cached_property
    def spec(self) -> Spec:
        kind = configured_kind(self.address.kind)
        return resources.read_spec(self.snapshot.tree, self.resource, kind)

    @cached_property
    def secrets(self) -> dict[str, str]:
        return settings.secret(self.spec.data, self.driver.FIELDS)

    @cached_property
    def record(self) -> Record:
        """What the ledger is to hold once it is deployed. Each setting is there only as a digest."""
        inputs = {name: digest(text, 16) for name, text in self.snapshot.lock.resource_inputs(self.resource).items()}
        secrets = {label: Given(digest(["nomad-ci", self.address, text], 16)) for label, text in self.secrets.items()}
        registration = Registration(digests=self.digests_of(self.spec.data))
        commit = self.snapshot.tree.commit or ""
        return Record(Release(commit), digest(inputs), inputs, secrets, registration=registration)

    def digests_of(self, data: Data) -> dict[str, str]:
        public = settings.public(data, self.driver.FIELDS)
        return {label: digest([self.address.id, text], 12) for label, text in public.items()}

    @property
    def commands(self) -> Commands:
        path = f"./{self.key}" if self.key.startswith("-") else self.key
        return Commands.for_environment(self.resource.env, self.snapshot.config.envs)._replace(job=path)

    def report(self) -> JobReport:
        address = self.address
        return JobReport(address.id, address.namespace, self.resource.env, self.key, kind=address.kind)


ResourceTargets = Mapping[Address, ResourceTarget]  # by node


def take_resources(snapshot: Snapshot, env: str, runtime: Runtime, entries: Entries) -> ResourceTargets:
    listed = [resource for resource in snapshot.lock.resources if resource.env == env]
    by_path = {entry.jobspec: address for address, entry in entries.items() if address.is_resource}
    addresses = []
    for resource in listed:
        if resource.kind == "spec" and resource.path in by_path:  # all that is known of it is what it was
            addresses.append(by_path[resource.path])
        else:
            address = resource.address_in(runtime.region, runtime.namespace)
            addresses.append(address._replace(region=runtime.region_for(resource.region)))
    targets = []
    for resource, address in zip(resources.marking_duplicates(listed, addresses), addresses, strict=True):
        target = ResourceTarget(snapshot, resource, address)
        targets.append(_bound(target, runtime) if resource.job else target)
    return {target.node: target for target in targets}


def _bound(policy: ResourceTarget, runtime: Runtime) -> ResourceTarget:
    """Unless its own table says otherwise, a policy's job is in whichever namespace that job's spec puts it."""
    resource, snapshot = policy.resource, policy.snapshot
    jobs = [job for job in snapshot.lock.jobs if (job.env, job.id) == (resource.env, resource.job)]
    theirs = {job.namespace or runtime.namespace for job in jobs}
    namespace = resource.namespace or runtime.namespace
    if len(theirs) == 1 and resource.namespace == snapshot.config.environment_options(resource.env).namespace:
        [namespace] = theirs
    is_a_stranger = namespace not in theirs and not snapshot.lock.unreadable
    return replace(policy, resource=resource._replace(namespace=namespace), binds_a_stranger=is_a_stranger)


def assumed_entries(targets: ResourceTargets) -> Entries:
    """The entries that a deploy of these would have left."""
    return {
        node: transitions.adopted(transitions.first_seen(node, target.key), target.record)
        for node, target in targets.items()
        if not target.resource.problems
    }


def recorded_digests(record: Record | None) -> Mapping[str, str]:
    return record.registration.digests if record and record.registration else {}
