"""What to do with one resource. Pure, and shared by `plan` and `deploy`. No decision deletes or replaces one."""

from collections.abc import Mapping
from dataclasses import dataclass

from nomad_ci.core.address import NOUNS, VOLUME_KINDS, Address
from nomad_ci.core.options import Options
from nomad_ci.core.problems import Problem, some_of, warning
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.owner import Claim, Owner, owned_elsewhere
from nomad_ci.plan.model import Decision
from nomad_ci.plan.resources.targets import ResourceTarget, recorded_digests
from nomad_ci.resources import acl_policy, settings
from nomad_ci.resources.protocol import Live, Refusal


@dataclass(frozen=True)
class ResourceFacts:
    """All that the decision about one resource rests on. Where it was not `seen`, `live` says nothing."""

    target: ResourceTarget
    entry: Entry | None  # None unless something of ours may have reached Nomad
    options: Options
    is_named: bool = False
    is_from_the_base: bool = False  # the entry is assumed, by a first deploy
    replaced_jobs: tuple[Address, ...] = ()  # for a policy, the ledger's jobs that HEAD lacks, and the policy's own

    is_seen: bool = False
    live: Live | None = None
    claim: Claim | None = None
    owner: Owner | None = None  # this run's
    read_denied: Problem | None = None  # why the token could see nothing

    @property
    def rival(self) -> Owner | None:
        return self.claim.rival_of(self.owner) if self.claim and self.owner else None

    @property
    def was_made_by_us(self) -> bool:
        """A resource is claimed before it is created, and an adopted one only after."""
        if not self.live or not self.claim or self.rival:
            return False
        return bool(0 < self.claim.index < self.live.data["CreateIndex"])

    @property
    def has_work(self) -> bool:
        """Whether git asks for a write, whatever the cluster has."""
        return self.is_repaired_by_name or (self.is_edited and not self.opens_to_a_namespace)

    @property
    def is_repaired_by_name(self) -> bool:
        return self.is_named and self.options.repair

    @property
    def has_existed(self) -> bool:
        return self.entry is not None and self.entry.deployed is not None

    @property
    def exists(self) -> bool:
        """By the ledger, where it was not seen."""
        return self.live is not None if self.is_seen else self.has_existed

    @property
    def is_edited(self) -> bool:
        """Whether its spec asks for anything else than it did when it was last deployed."""
        if not self.entry or self.entry.is_in_doubt:
            return True
        return recorded_digests(self.entry.latest) != recorded_digests(self.target.record) or bool(self.new_secrets)

    @property
    def new_secrets(self) -> list[str]:
        """Nomad does not give them back, so only the ledger can tell."""
        if not self.entry:
            return []
        wanted, labels = self.target.record.supplied, set()
        for sent in (self.entry.latest.supplied, (self.entry.deployed or self.entry.latest).supplied):
            labels |= {label for label in {**wanted, **sent} if wanted.get(label) != sent.get(label)}
        return sorted(labels)

    @property
    def secrets_at_risk(self) -> list[str]:
        """The secret settings that it may have from someone else. They cannot be read, so a write would erase them."""
        if not self.live:
            return []
        target = self.target
        labels = list(settings.secret(self.live.data, target.driver.FIELDS))  # Nomad shows only that these are set
        if not self.was_made_by_us:
            for key, field in target.driver.FIELDS.items():
                if field.is_secret and field.api not in target.spec.data:
                    labels.append(key)
        ours = {*target.secrets, *self.new_secrets}
        ours |= set(map(settings.top_key, ours))
        return [label for label in labels if label not in ours]

    @property
    def is_replaced(self) -> bool:
        """Whether the host volume of its name is another than the one that was deployed."""
        known = self.entry.deployed.nomad_id if self.entry and self.entry.deployed else ""
        is_ours = self.entry is not None and self.entry.is_in_doubt
        return bool(known) and self.live is not None and self.live.nomad_id != known and not is_ours

    @property
    def differences(self) -> list[str]:
        """The settings in which it is not as its spec has it."""
        target = self.target
        labels = settings.differing(recorded_digests(target.record), self.present_digests, target.driver.FIELDS)
        return [*labels, *self.new_secrets]

    @property
    def present_digests(self) -> Mapping[str, str]:
        """Its settings as they are now. By the ledger, where it was not seen."""
        if self.live:
            return self.target.digests_of(self.live.data)
        return recorded_digests(self.entry.deployed if self.entry else None)

    @property
    def opens_to_a_namespace(self) -> bool:
        """Whether it is a policy that exists unbound, and that its table binds to a whole namespace."""
        is_unbound = self.exists and not _bindings(list(self.present_digests))
        return is_unbound and acl_policy.binds_a_namespace(self.target.spec.data)

    @property
    def outgoing_job(self) -> Address | None:
        """The job whose tasks a write would take this policy from, though they serve until they are replaced."""
        if self.present_digests.keys().isdisjoint(_bindings(self.differences)):
            return None
        for job in self.replaced_jobs:
            binding = self.target.digests_of({"JobACL": {"Namespace": job.namespace, "JobID": job.id}})
            if binding.items() <= self.present_digests.items():
                return job
        return None

    @property
    def live_edits(self) -> list[str]:
        """The settings in which it is not as it was last deployed."""
        if not self.live or not self.entry or not self.entry.deployed:
            return []
        deployed, target = recorded_digests(self.entry.deployed), self.target
        labels = settings.differing(deployed, target.digests_of(self.live.data), target.driver.FIELDS)
        # Our own write may be what changed it. And what an unchanged spec asks for is nobody's edit.
        if self.entry.is_in_doubt or self.entry.deployed.fingerprint == target.record.fingerprint:
            return [label for label in labels if label in self.differences]
        return labels


def decide(facts: ResourceFacts) -> Decision:
    target, rival = facts.target, facts.rival
    if not rival or facts.options.adopt:
        return _for_ours(facts)
    # Environments on one cluster may use one pool or policy, but never each other's data or binding.
    is_shareable = target.address.kind not in VOLUME_KINDS and not _bindings(facts.differences)
    if is_shareable and facts.owner and rival.project == facts.owner.project:
        return _for_shared(facts, rival)
    return Decision("fail", (owned_elsewhere(rival, target.commands, target.address.kind),))


def _for_ours(facts: ResourceFacts) -> Decision:
    entry = facts.entry
    if not facts.exists:
        return _for_absent(facts)
    labels = tuple(facts.differences)
    if facts.is_repaired_by_name:  # nothing shows whether Nomad has them
        labels = tuple(dict.fromkeys([*labels, *facts.target.secrets]))
    if not entry and not (facts.options.repair and labels):
        return Decision("adopt", settings=labels)
    if labels and (facts.is_edited or facts.options.repair):
        if refusal := _refusal(facts):
            return Decision("hold", (_held(refusal),), holds_dependents=False, settings=labels)
        return Decision("submit", settings=labels)
    if entry and facts.is_seen and (entry.is_in_doubt or entry.latest.is_unproven):
        return Decision("follow")
    return Decision("nothing")


def _for_absent(facts: ResourceFacts) -> Decision:
    target = facts.target
    is_volume = target.address.kind in VOLUME_KINDS
    if not facts.has_existed or facts.options.repair or (facts.is_edited and not is_volume):
        return Decision("submit")
    repair = target.commands.line("deploy", "--repair")
    if facts.entry and facts.entry.state == "dormant":
        message = f"the {NOUNS[target.address.kind]} did not exist at the first deploy, which starts and makes nothing"
        hint = f"Check its name and namespace, or remove its spec. To create it, run {repair}."
    elif is_volume:
        message = "the volume is gone from the cluster, and is not made again, since that would not bring its data back"
        hint = f"Restore it, or remove its spec. To make it again as its spec has it, run {repair}."
    else:
        message = f"the {NOUNS[target.address.kind]} is gone from the cluster, and is not made again unasked"
        hint = f"Remove its spec, or make it again with {repair}."
    return Decision("hold", (warning("held", message, hint),))


def _refusal(facts: ResourceFacts) -> Refusal | None:
    target, live = facts.target, facts.live
    keys = list(dict.fromkeys(map(settings.top_key, facts.differences)))
    if _bindings(facts.live_edits) and not facts.options.repair:
        return Refusal("the cluster has it bound to another workload, which would lose its rights")
    fixed = [key for key in keys if target.driver.FIELDS[key].is_fixed]
    if not live:  # a key that is new to the spec may only say what Nomad chose
        recorded = recorded_digests(facts.entry.deployed if facts.entry else None)
        fixed = [key for key in fixed if key in map(settings.top_key, recorded)]
    if fixed:
        return Refusal(f"Nomad cannot change {some_of(f'`{key}`' for key in fixed)} in place")
    if live and (refusal := target.driver.refusal(target.spec, live, keys)):
        return refusal
    return None if facts.is_repaired_by_name else _unasked_harm(facts)


def _unasked_harm(facts: ResourceFacts) -> Refusal | None:
    """What Nomad would do, and the spec's author may not have meant."""
    repair = facts.target.commands.line("deploy", "--repair")
    if labels := facts.secrets_at_risk:
        names = " and ".join(f"`{label}`" for label in labels)
        reason = f"an update would erase any {names} that it has, which Nomad does not show"
        way_out = (
            f"Put them in the spec, where `secrets {{}}` says that it has no secrets. To erase them, run {repair}."
        )
        return Refusal(reason, way_out)
    if facts.opens_to_a_namespace:
        namespace = facts.target.resource.namespace
        reason = f"it is bound to no workload now, and its `namespace` gives its rights to every task in `{namespace}`"
        return Refusal(reason, f"If that is meant, run {repair}. If not, take `namespace` out of its table.")
    return None


def _bindings(labels: list[str]) -> list[str]:
    return [label for label in labels if settings.top_key(label) == "workload"]


def _held(refusal: Refusal) -> Problem:
    hint = f"It stays as it is, and its jobs go on. {refusal.way_out}"
    return warning("held", f"the change is held: {refusal.reason}", hint)


def _for_shared(facts: ResourceFacts, owner: Owner) -> Decision:
    target = facts.target
    labels = tuple(facts.differences)
    exists = facts.live is not None if facts.is_seen else True
    is_unedited = facts.entry is not None and not facts.is_edited and not facts.options.repair
    if exists and (not labels or is_unedited):
        return Decision("nothing" if facts.entry else "adopt", is_shared=True)
    message = f"the change is held: the environment `{owner.env}` shares this cluster, and is the one that deploys it"
    there = target.commands._replace(env=owner.env).line("deploy", *(["--repair"] if facts.options.repair else []))
    hint = f"Run {there} first. If each needs its own, give each a spec with a name of its own, and `envs`."
    return Decision(
        "hold", (warning("held", message, hint),), holds_dependents=not exists, settings=labels, is_shared=True
    )
