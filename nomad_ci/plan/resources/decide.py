"""What to do with one resource. Pure, and shared by `plan` and `deploy`. No decision deletes or replaces one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from nomad_ci.address import NOUNS, VOLUME_KINDS, Address
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.holds import HoldList, Pause
from nomad_ci.ledger.owner import Owner, owned_elsewhere
from nomad_ci.plan import holding
from nomad_ci.plan.model import Provision
from nomad_ci.plan.request import Switches
from nomad_ci.plan.resources.targets import ResourceTarget, recorded_digests
from nomad_ci.problems import Problem, some_of, warning
from nomad_ci.resources import acl_policy, settings
from nomad_ci.resources.protocol import Live, Refusal


@dataclass(frozen=True)
class Situation:
    """All that the decision about one resource rests on. Where it was not `seen`, `live` says nothing."""

    target: ResourceTarget
    entry: Entry | None  # None unless something of ours may have reached Nomad
    switches: Switches
    is_named: bool = False
    live: Live | None = None
    is_seen: bool = False
    rival: Owner | None = None
    project: str = ""
    was_made_by_us: bool = False  # and not adopted
    vanished_pause: Pause | None = None  # that of one of its kind which HEAD no longer has, and which it may be
    replaced_jobs: tuple[Address, ...] = ()  # for a policy, the ledger's jobs that HEAD lacks, and the policy's own

    @property
    def is_repaired_by_name(self) -> bool:
        return self.is_named and self.switches.repair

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


def decide(situation: Situation, holds: HoldList) -> Provision:
    target, rival = situation.target, situation.rival
    if rival and not situation.switches.adopt:
        # Environments on one cluster may use one pool or policy, but never each other's data or binding.
        is_shareable = target.address.kind not in VOLUME_KINDS and not _bindings(situation.differences)
        if rival.project != situation.project or not is_shareable:
            problem = owned_elsewhere(rival, target.commands, target.address.kind)
            return Provision(target.address, "fail", problems=(problem,))
        return _for_shared(situation, rival)
    provision = _for_ours(situation)
    if provision.writes and (pause := holds.pause_of(target.address, target.path)):
        problem = holding.paused(pause, target.commands, NOUNS[target.address.kind])
        return replace(provision, action="hold", problems=(problem,), holds_up_jobs=True)
    if provision.writes and not situation.entry and situation.vanished_pause:
        problem = holding.perhaps_paused(situation.vanished_pause, target.commands, NOUNS[target.address.kind])
        return replace(provision, action="hold", problems=(problem,), holds_up_jobs=True)
    return provision


def _for_ours(situation: Situation) -> Provision:
    address, entry = situation.target.address, situation.entry
    if not situation.exists:
        return _for_absent(situation)
    labels = tuple(situation.differences)
    if situation.is_repaired_by_name:  # nothing shows whether Nomad has them
        labels = tuple(dict.fromkeys([*labels, *situation.target.secrets]))
    if not entry and not (situation.switches.repair and labels):
        return Provision(address, "adopt", labels)
    if labels and (situation.is_edited or situation.switches.repair):
        if refusal := _refusal(situation):
            return Provision(address, "hold", labels, (_held(refusal),))
        return Provision(address, "update", labels)
    if entry and situation.is_seen and (entry.is_in_doubt or entry.latest.is_unproven):
        return Provision(address, "follow")
    return Provision(address, "nothing")


def _for_absent(situation: Situation) -> Provision:
    target = situation.target
    is_volume = target.address.kind in VOLUME_KINDS
    if not situation.has_existed or situation.switches.repair or (situation.is_edited and not is_volume):
        return Provision(target.address, "create")
    repair = target.commands.line("deploy", "--repair")
    if situation.entry and situation.entry.state == "dormant":
        message = f"the {NOUNS[target.address.kind]} did not exist at the first deploy, which starts and makes nothing"
        hint = f"Check its name and namespace, or remove its spec. To create it, run {repair}."
    elif is_volume:
        message = "the volume is gone from the cluster, and is not made again, since that would not bring its data back"
        hint = f"Restore it, or remove its spec. To make it again as its spec has it, run {repair}."
    else:
        message = f"the {NOUNS[target.address.kind]} is gone from the cluster, and is not made again unasked"
        hint = f"Remove its spec, or make it again with {repair}."
    return Provision(target.address, "hold", problems=(warning("held", message, hint),), holds_up_jobs=True)


def _refusal(situation: Situation) -> Refusal | None:
    target, live = situation.target, situation.live
    keys = list(dict.fromkeys(map(settings.top_key, situation.differences)))
    if _bindings(situation.live_edits) and not situation.switches.repair:
        return Refusal("the cluster has it bound to another workload, which would lose its rights")
    fixed = [key for key in keys if target.driver.FIELDS[key].is_fixed]
    if not live:  # a key that is new to the spec may only say what Nomad chose
        recorded = recorded_digests(situation.entry.deployed if situation.entry else None)
        fixed = [key for key in fixed if key in map(settings.top_key, recorded)]
    if fixed:
        return Refusal(f"Nomad cannot change {some_of(f'`{key}`' for key in fixed)} in place")
    if live and (refusal := target.driver.refusal(target.spec, live, keys)):
        return refusal
    return None if situation.is_repaired_by_name else _unasked_harm(situation)


def _unasked_harm(situation: Situation) -> Refusal | None:
    """What Nomad would do, and the spec's author may not have meant."""
    repair = situation.target.commands.line("deploy", "--repair")
    if labels := situation.secrets_at_risk:
        names = " and ".join(f"`{label}`" for label in labels)
        reason = f"an update would erase any {names} that it has, which Nomad does not show"
        way_out = (
            f"Put them in the spec, where `secrets {{}}` says that it has no secrets. To erase them, run {repair}."
        )
        return Refusal(reason, way_out)
    if situation.opens_to_a_namespace:
        namespace = situation.target.resource.namespace
        reason = f"it is bound to no workload now, and its `namespace` gives its rights to every task in `{namespace}`"
        return Refusal(reason, f"If that is meant, run {repair}. If not, take `namespace` out of its table.")
    return None


def _bindings(labels: list[str]) -> list[str]:
    return [label for label in labels if settings.top_key(label) == "workload"]


def _held(refusal: Refusal) -> Problem:
    hint = f"It stays as it is, and its jobs go on. {refusal.way_out}"
    return warning("held", f"the change is held: {refusal.reason}", hint)


def _for_shared(situation: Situation, owner: Owner) -> Provision:
    target = situation.target
    labels = tuple(situation.differences)
    exists = situation.live is not None if situation.is_seen else True
    is_unedited = situation.entry is not None and not situation.is_edited and not situation.switches.repair
    if exists and (not labels or is_unedited):
        return Provision(target.address, "nothing" if situation.entry else "adopt", is_shared=True)
    message = f"the change is held: the environment `{owner.env}` shares this cluster, and is the one that deploys it"
    there = target.commands._replace(env=owner.env).line("deploy", *(["--repair"] if situation.switches.repair else []))
    hint = f"Run {there} first. If each needs its own, give each a spec with a name of its own, and `envs`."
    return Provision(target.address, "hold", labels, (warning("held", message, hint),), not exists, is_shared=True)
