"""Applying a resource's change. Each write is noted in the ledger before it is sent."""

import time
from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from nomad_ci.core.address import Address
from nomad_ci.core.problems import Failure, Problem, failure, some_of, warning
from nomad_ci.deploy.context import Context
from nomad_ci.deploy.watch import polls
from nomad_ci.ledger import claims, transitions
from nomad_ci.ledger.entry import Attempt, Entry, Intent, Record, Registration
from nomad_ci.nomad.api import ClusterError, NeedsAnotherToken
from nomad_ci.nomad.resource_api import ResourceApi
from nomad_ci.plan.inventory import Inventory
from nomad_ci.plan.jobs.removals import Removal
from nomad_ci.plan.model import Change, Decision, Outcome, Plan
from nomad_ci.plan.resources import values, warnings
from nomad_ci.plan.resources.decide import ResourceFacts
from nomad_ci.plan.resources.observe import ResourceObserver
from nomad_ci.plan.resources.targets import ResourceTarget, recorded_digests
from nomad_ci.plan.world import ClusterWorld
from nomad_ci.resources import acl_policy, csi_volume, settings
from nomad_ci.resources.protocol import Live

IN_FLIGHT_SECONDS = 70  # Nomad gives a host volume's plugin a minute
_COPYING_SECONDS = 10  # for a write to reach this region from the one that is in charge


class ResourceApplier:
    """What brings one resource to where HEAD has it."""

    def __init__(self, context: Context, planned: Change[ResourceFacts]) -> None:
        self._context, self._run, self._ledger = context, context.world.run, context.world.ledger
        self._target, self._facts = planned.facts.target, planned.facts  # as they were last seen
        self._api = ResourceApi(self._ledger.cluster, self._target.address)
        timeout = self._run.head.config.environment_options(self._run.env).timeout_seconds
        self._deadline = time.monotonic() + timeout

    def look_again(self, planned: Change[ResourceFacts], *, is_blocked: bool) -> Change[ResourceFacts]:
        if planned.action != "submit" or is_blocked:
            return planned
        context = self._context
        plugin_jobs = [node for node in context.plan.prerequisites[planned.address] if not node.is_resource]
        if any(context.results.get(job) == "deployed" for job in plugin_jobs):
            self._wait_for_plugin()
        self._wait_for_last_request()
        self._ledger.holds.load()
        change = ResourceObserver(context.world, context.plan.inventory).observe(self._target)
        self._facts = change.facts
        return change

    def apply(self, change: Change[ResourceFacts]) -> Outcome:
        if change.waits:
            return Outcome.of_waiting(change)
        self._context.take_claim(change)
        if change.action == "submit":
            return self._write()
        if change.action == "follow":
            return self._conclude(self._entry(), "")
        return self._leave_as_it_is(change.decision)

    def finish(self, outcome: Outcome) -> Outcome:
        """A token that may not write this resource is expected, so the hint has the command for one that may."""
        problems = list(outcome.problems)
        for position, problem in enumerate(problems):
            if isinstance(problem, NeedsAnotherToken):
                hint = f"Someone with such a token can run {self._target.commands.line('deploy')}."
                problems[position] = replace(problem, hint=hint)
        return replace(outcome, problems=values.scrubbed(self._target, problems))

    def _polls(self, state: str, most_seconds: float | None = None) -> Iterator[None]:
        deadline = self._deadline
        if most_seconds is not None:
            deadline = min(deadline, time.monotonic() + most_seconds)
        for _ in polls(deadline, self._context.halt):
            yield
            self._context.progress.update(self._target.address.name, state)

    def _look(self) -> Live | None:
        target, live = self._target, self._facts.live
        return target.driver.look(self._api, target.address, target.spec, live.nomad_id if live else "")

    def _wait_for_plugin(self) -> None:
        """A plugin's job is healthy a moment before the servers have heard of the plugin."""
        plugin = self._target.spec.csi_plugin
        if not any(csi_volume.is_plugin_ready(self._api, plugin) for _ in self._polls("waiting for its plugin")):
            message = f"its plugin `{plugin}` did not become healthy in time"
            raise failure("timed-out", message, "Check the logs of the plugin's job. The next deploy tries again.")

    def _wait_for_last_request(self) -> None:
        """Nomad may still be at work on a request whose run has died, and a second would make a second volume."""
        target, entry = self._target, self._facts.entry
        intent = entry.attempt.intent if entry and entry.attempt else None
        if not intent or self._facts.live or target.driver.write(target.spec, None).is_repeatable:
            return
        seconds = min(intent.began + IN_FLIGHT_SECONDS - time.time(), IN_FLIGHT_SECONDS)
        over_at = time.monotonic() + seconds
        if any(self._look() for _ in self._polls("waiting for an earlier run's request to end", seconds)):
            return
        if time.monotonic() < over_at:
            raise failure("timed-out", "an earlier run's request may still create it", "Deploy again in a minute.")

    def _write(self) -> Outcome:
        target, live = self._target, self._facts.live
        entry = self._entry()
        if entry.is_in_doubt:  # what that run sent has arrived by now, or never will
            entry = transitions.never_sent(entry)
        if live and self._facts.outgoing_job:
            self._ledger.before_write()
            self._api.send(acl_policy.write_copy(live))
        sent = transitions.submitting(entry, Attempt(target.record), Intent(int(time.time())))
        self._ledger.record(sent)
        self._context.progress.update(target.address.name, "updating" if live else "creating")
        self._ledger.before_write()
        try:
            self._api.send(target.driver.write(target.spec, live))
        except ClusterError as error:
            if error.is_refusal:
                self._ledger.record(self._before_the_refusal(sent))
                raise
            if live or not self._look():  # otherwise it arrived in spite of the error
                raise
        detail = "updated" if live else "created"
        return self._conclude(sent, warnings.with_kept_copy(detail, self._facts))

    def _before_the_refusal(self, sent: Entry) -> Entry:
        """An earlier write that was in doubt stays so, or what it made would pass for someone else's."""
        earlier = self._facts.entry
        if earlier and earlier.is_in_doubt and self._facts.live:
            return earlier
        return transitions.never_sent(sent)

    def _conclude(self, entry: Entry, detail: str) -> Outcome:
        """Counts it as deployed only once Nomad shows it as it was sent, and ready."""
        live, unkept = self._as_sent()
        if unkept:
            message = f"Nomad took the spec, but does not show {some_of(f'`{label}`' for label in unkept)} as it has it"
            raise failure("nomad-refused", message, "This Nomad or plugin may not support that. Take it out.")
        record = self._record(live)
        for _ in self._polls("waiting for it to be ready"):
            if live and live.health == "ready":
                self._store(_as_deployed(entry, record))
                return Outcome("deployed", detail)
            self._store(_as_deployed(entry, structs.replace(record, is_unproven=True)))
            live = self._look()
        message = f"it exists, but is {live.health if live else 'missing'} and not ready"
        raise failure("timed-out", message, "Check its node and its plugin. The next deploy looks again.")

    def _as_sent(self) -> tuple[Live | None, list[str]]:
        target, live, unkept = self._target, None, []
        for _ in self._polls("waiting for Nomad to show it", _COPYING_SECONDS):
            live = self._look()
            found = target.digests_of(live.data) if live else {}
            unkept = settings.differing(recorded_digests(target.record), found, target.driver.FIELDS)
            if not unkept:
                break
        return live, unkept

    def _leave_as_it_is(self, decision: Decision) -> Outcome:
        facts = self._facts
        record = self._record(facts.live)
        last = facts.entry.deployed if facts.entry else None
        differs = bool(decision.settings)
        if last:
            differs = last.differed_at_adoption and (not facts.is_seen or bool(facts.live_edits))
            record = structs.replace(record, nomad_id=record.nomad_id or last.nomad_id)
            if last.fingerprint == record.fingerprint:
                record = structs.replace(record, release=last.release)
        registration = Registration(digests=recorded_digests(record), differed_at_adoption=differs)
        self._store(_as_deployed(self._entry(), structs.replace(record, registration=registration)))
        is_taken_over = facts.rival is not None and not decision.is_shared
        return Outcome("adopted" if decision.action == "adopt" or is_taken_over else "unchanged")

    def _record(self, live: Live | None) -> Record:
        return structs.replace(self._target.record, nomad_id=live.nomad_id if live else "")

    def _entry(self) -> Entry:
        target, run = self._target, self._run
        entry = self._ledger.resources.get(target.address) or transitions.first_seen(target.address, target.key)
        return structs.replace(entry, jobspec=target.key, named_at=run.origin.commit if run.named else "")

    def _store(self, entry: Entry) -> None:
        stored = self._ledger.resources.get(entry.address)
        if not stored or structs.replace(entry, serial=stored.serial) != stored:
            self._ledger.record(entry)


def _as_deployed(entry: Entry, record: Record) -> Entry:
    if entry.is_in_doubt:
        landed = transitions.landed(transitions.refreshed(entry, record), record.registration or Registration())
        return transitions.succeeded(landed)
    if entry.state == "deployed":
        return transitions.refreshed(entry, record)
    return transitions.adopted(entry, record)


class ReleaseApplier:
    """What takes a resource out of the ledger. It sends nothing about the resource itself."""

    def __init__(self, context: Context) -> None:
        self._ledger = context.world.ledger

    def look_again(self, planned: Removal, *, is_blocked: bool) -> Removal:
        return replace(planned, claim=claims.read_for_resource(self._ledger.cluster, planned.address))

    def apply(self, change: Removal) -> Outcome:
        """The entry goes last, so the next run finishes what this one does not."""
        if change.claim and change.claim.owner == self._ledger.owner:
            claims.give_up(self._ledger.cluster, change.claim)
        self._ledger.forget(change.address)
        return Outcome("released")

    def finish(self, outcome: Outcome) -> Outcome:
        return outcome


def remove_kept_copies(world: ClusterWorld, plan: Plan) -> Iterator[Problem]:
    """Deletes each copy of a policy whose job can do without it. What is left is a warning, and is tried again."""
    for change in plan.changes.values():
        facts = change.facts
        if not isinstance(facts, ResourceFacts) or change.address.kind != "acl_policy":
            continue
        if not facts.is_seen or facts.rival or world.holds.pause_of(change.address, change.target.key):
            continue
        try:
            _remove_copies_of(world, plan.inventory, facts.target)
        except Failure as error:
            message = f"the policy may still have a copy for a job that was replaced: {error.problems[0].message}"
            hint = "The next deploy with a management token removes it."
            yield warning("not-checked", message, hint, change.target.key)


def _remove_copies_of(world: ClusterWorld, inventory: Inventory, policy: ResourceTarget) -> None:
    ledger, name = world.ledger, policy.address.id
    entry = ledger.resources.get(policy.address)
    if not entry or entry.state != "deployed" or entry.latest.fingerprint != policy.record.fingerprint:
        return  # until it is bound as HEAD has it, a copy may be all that its job has
    api = ResourceApi(ledger.cluster, policy.address)
    for copy in api.policies(acl_policy.copy_prefix(name)):
        if not acl_policy.is_copy(copy, name):
            continue
        workload = copy["JobACL"]
        jobs = [Address(region, workload["Namespace"], workload["JobID"]) for region in ledger.cluster.regions]
        if not any(_is_yet_to_be_replaced(world, inventory, job) for job in jobs):
            ledger.before_write()
            api.delete_policy(copy["Name"])


def _is_yet_to_be_replaced(world: ClusterWorld, inventory: Inventory, job: Address) -> bool:
    target, entry = inventory.targets.get(job), world.ledger.entries.get(job)
    if target and entry and entry.state == "deployed" and entry.latest.fingerprint == target.fingerprint:
        return False
    live = world.ledger.cluster.job(job)
    return live is not None and not live.is_stopped
