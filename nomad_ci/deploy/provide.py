"""Carrying out one resource's change. It looks again first, and notes each write in the ledger before it is sent."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from msgspec import structs

from nomad_ci.address import Address
from nomad_ci.deploy.context import Context
from nomad_ci.deploy.reviewed import Review
from nomad_ci.deploy.watch import polls
from nomad_ci.ledger import claims, transitions
from nomad_ci.ledger.entry import Attempt, Entry, Intent, Record, Registration
from nomad_ci.nomad.api import USE_ANOTHER_TOKEN, ClusterError
from nomad_ci.nomad.resource_api import ResourceApi
from nomad_ci.plan import walk
from nomad_ci.plan.comparison import Comparison
from nomad_ci.plan.model import Obstacle, Release
from nomad_ci.plan.request import Request
from nomad_ci.plan.resources.observe import ResourceObserver, Sight
from nomad_ci.plan.resources.targets import ResourceTarget, recorded_digests
from nomad_ci.problems import Failure, Problem, failure, some_of, warning
from nomad_ci.resources import acl_policy, csi_volume, settings
from nomad_ci.resources.protocol import Live
from nomad_ci.results import Outcome
from nomad_ci.review.resources import rows

IN_FLIGHT_SECONDS = 70  # Nomad gives a host volume's plugin a minute
_COPYING_SECONDS = 10  # for a write to reach this region from the one that is in charge


class Provider:
    """Brings one resource to where HEAD has it. `sight` and `provision` are as they last stood."""

    def __init__(
        self, context: Context, request: Request, observer: ResourceObserver, sight: Sight, review: Review | None
    ) -> None:
        self._context, self._request, self._observer, self._review = context, request, observer, review
        self._ledger, self._target = context.ledger, sight.situation.target
        self._api = ResourceApi(context.ledger.cluster, self._target.address)
        timeout = request.head.config.environment_options(request.env).timeout_seconds
        self._deadline = time.monotonic() + timeout
        self.sight, self.provision = sight, sight.provision

    def provide(self, obstacle: Obstacle | None, *, plugin_is_new: bool) -> Outcome:
        """`plugin_is_new`: this run has deployed the job of its CSI plugin."""
        if self.provision.writes and not obstacle:
            if plugin_is_new:
                self._wait_for_plugin()
            self._wait_for_last_request()
            self._ledger.holds.load()
            self.sight = self._observer.look_at(self._target)
        provision = self.provision = walk.provision_behind(self.sight.provision, obstacle)
        match provision.action:
            case "fail":
                return Outcome("failed", problems=provision.problems)
            case "block":
                return Outcome("blocked", problems=provision.problems)
            case "hold":
                return Outcome("held", problems=provision.problems)
            case "create" | "update":
                return self._write_if_reviewed()
        self._claim()
        if provision.action == "follow":
            return self._conclude(self._entry(), "")
        return self._leave_as_it_is()

    def with_command(self, problem: Problem) -> Problem:
        """A token that may not write this resource is expected, so the hint has the command for one that may."""
        if problem.hint != USE_ANOTHER_TOKEN:
            return problem
        return replace(problem, hint=f"Someone with such a token can run {self._target.commands.line('deploy')}.")

    def _polls(self, state: str, most_seconds: float | None = None) -> Iterator[None]:
        deadline = self._deadline
        if most_seconds is not None:
            deadline = min(deadline, time.monotonic() + most_seconds)
        for _ in polls(deadline, self._context.halt):
            yield
            self._context.progress.update(self._target.address.name, state)

    def _look(self) -> Live | None:
        target, live = self._target, self.sight.situation.live
        return target.driver.look(self._api, target.address, target.spec, live.nomad_id if live else "")

    def _wait_for_plugin(self) -> None:
        """A plugin's job is healthy a moment before the servers have heard of the plugin."""
        plugin = self._target.spec.csi_plugin
        if not any(csi_volume.is_plugin_ready(self._api, plugin) for _ in self._polls("waiting for its plugin")):
            message = f"its plugin `{plugin}` did not become healthy in time"
            raise failure("timed-out", message, "Check the logs of the plugin's job. The next deploy tries again.")

    def _wait_for_last_request(self) -> None:
        """Nomad may still be at work on a request whose run has died, and a second would make a second volume."""
        target, entry = self._target, self.sight.situation.entry
        intent = entry.attempt.intent if entry and entry.attempt else None
        if not intent or self.sight.situation.live or target.driver.write(target.spec, None).is_repeatable:
            return
        seconds = min(intent.began + IN_FLIGHT_SECONDS - time.time(), IN_FLIGHT_SECONDS)
        over_at = time.monotonic() + seconds
        if any(self._look() for _ in self._polls("waiting for an earlier run's request to end", seconds)):
            return
        if time.monotonic() < over_at:
            raise failure("timed-out", "an earlier run's request may still create it", "Deploy again in a minute.")

    def _write_if_reviewed(self) -> Outcome:
        difference = self._review.of_resource(self.sight.situation) if self._review else None
        if difference and difference.severity == "error":
            self.provision = replace(self.provision, action="hold", holds_up_jobs=True)
            return Outcome("held", problems=(difference,))
        warnings = list(rows.warnings(self.provision, self.sight.situation))
        outcome = self._write()
        return outcome._replace(problems=(*outcome.problems, *warnings, *filter(None, [difference])))

    def _write(self) -> Outcome:
        target, live = self._target, self.sight.situation.live
        entry = self._entry()
        if entry.is_in_doubt:  # what that run sent has arrived by now, or never will
            entry = transitions.never_sent(entry)
        self._claim()
        if live and self.sight.situation.outgoing_job:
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
        return self._conclude(sent, rows.with_kept_copy(detail, self.sight.situation))

    def _before_the_refusal(self, sent: Entry) -> Entry:
        """An earlier write that was in doubt stays so, or what it made would pass for someone else's."""
        earlier = self.sight.situation.entry
        if earlier and earlier.is_in_doubt and self.sight.situation.live:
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

    def _leave_as_it_is(self) -> Outcome:
        situation = self.sight.situation
        record = self._record(situation.live)
        last = situation.entry.deployed if situation.entry else None
        differs = bool(self.provision.labels)
        if last:
            differs = last.differed_at_adoption and (not situation.is_seen or bool(situation.live_edits))
            record = structs.replace(record, nomad_id=record.nomad_id or last.nomad_id)
            if last.fingerprint == record.fingerprint:
                record = structs.replace(record, commit=last.commit)
        registration = Registration(digests=recorded_digests(record), differed_at_adoption=differs)
        self._store(_as_deployed(self._entry(), structs.replace(record, registration=registration)))
        is_taken_over = situation.rival is not None and not self.provision.is_shared
        result = Outcome("adopted" if self.provision.action == "adopt" or is_taken_over else "unchanged")
        return result._replace(problems=tuple(rows.warnings(self.provision, situation)))

    def _record(self, live: Live | None) -> Record:
        return structs.replace(self._target.record, nomad_id=live.nomad_id if live else "")

    def _entry(self) -> Entry:
        target, request = self._target, self._request
        entry = self._ledger.resources.get(target.address) or transitions.first_seen(target.address, target.path)
        return structs.replace(entry, jobspec=target.path, named_at=request.origin.commit if request.named else "")

    def _store(self, entry: Entry) -> None:
        stored = self._ledger.resources.get(entry.address)
        if not stored or structs.replace(entry, serial=stored.serial) != stored:
            self._ledger.record(entry)

    def _claim(self) -> None:
        if self.sight.claim and not self.provision.is_shared:
            claims.take(self._ledger.cluster, self.sight.claim, self._ledger.owner, self._target.commands)


def _as_deployed(entry: Entry, record: Record) -> Entry:
    if entry.is_in_doubt:
        landed = transitions.landed(transitions.refreshed(entry, record), record.registration or Registration())
        return transitions.succeeded(landed)
    if entry.state == "deployed":
        return transitions.refreshed(entry, record)
    return transitions.adopted(entry, record)


def release(context: Context, change: Release) -> Outcome:
    """Sends nothing about the resource itself. The entry goes last, so the next run finishes what this one does not."""
    ledger, address = context.ledger, change.entry.address
    claim = claims.read_for_resource(ledger.cluster, address)
    if claim.owner == ledger.owner:
        claims.give_up(ledger.cluster, claim)
    ledger.forget(address)
    return Outcome("released")


def remove_kept_copies(context: Context, comparison: Comparison, sights: Iterable[Sight]) -> Iterator[Problem]:
    """Deletes each copy of a policy whose job can do without it. What is left is a warning, and is tried again."""
    for sight in sights:
        situation, policy = sight.situation, sight.situation.target
        if policy.address.kind != "acl_policy" or not situation.is_seen or situation.rival:
            continue
        if not comparison.request.covers(policy.path):
            continue
        if context.ledger.holds.current.pause_of(policy.address, policy.path):
            continue
        try:
            _remove_copies_of(context, comparison, policy)
        except Failure as error:
            message = f"the policy may still have a copy for a job that was replaced: {error.problems[0].message}"
            yield warning("not-checked", message, "The next deploy with a management token removes it.", policy.path)


def _remove_copies_of(context: Context, comparison: Comparison, policy: ResourceTarget) -> None:
    ledger, name = context.ledger, policy.address.id
    entry = ledger.resources.get(policy.address)
    if not entry or entry.state != "deployed" or entry.latest.fingerprint != policy.record.fingerprint:
        return  # until it is bound as HEAD has it, a copy may be all that its job has
    api = ResourceApi(ledger.cluster, policy.address)
    for copy in api.policies(acl_policy.copy_prefix(name)):
        if not acl_policy.is_copy(copy, name):
            continue
        workload = copy["JobACL"]
        jobs = [Address(region, workload["Namespace"], workload["JobID"]) for region in ledger.cluster.regions]
        if not any(_is_yet_to_be_replaced(context, comparison, job) for job in jobs):
            ledger.before_write()
            api.delete_policy(copy["Name"])


def _is_yet_to_be_replaced(context: Context, comparison: Comparison, job: Address) -> bool:
    target, entry = comparison.inventory.targets.get(job), context.ledger.entries.get(job)
    if target and entry and entry.state == "deployed" and entry.latest.fingerprint == target.fingerprint:
        return False
    live = context.ledger.cluster.job(job)
    return live is not None and not live.is_stopped
