"""`rollback` and `reject`: changes that take jobs back to an earlier release, and the holds that keep them there."""

import dataclasses
import functools
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from nomad_ci.core.address import Address
from nomad_ci.core.hints import Commands, nomad_command
from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import Failure, Problem, failure, warning
from nomad_ci.deploy import submit
from nomad_ci.deploy.conclude import conclude
from nomad_ci.deploy.context import Context, JobContext
from nomad_ci.deploy.rollback_target import EarlierVersions, RollbackTarget
from nomad_ci.ledger import claims, digests, transitions
from nomad_ci.ledger.entry import Attempt, Entry, Record
from nomad_ci.ledger.holds import HoldList, Pin, inputs_digest
from nomad_ci.nomad import edits, evidence
from nomad_ci.nomad.job import STAMP, JobData, NomadJob
from nomad_ci.nomad.rollout import Deployment, newest
from nomad_ci.plan import holding
from nomad_ci.plan.inventory import Inventory
from nomad_ci.plan.jobs import drift, live_edits, recovery
from nomad_ci.plan.model import Change, Decision, FormerTarget, Outcome
from nomad_ci.plan.world import ClusterWorld
from nomad_ci.render.safe_job import SafeJob


@dataclass(frozen=True)
class RollbackFacts:
    """Where one job goes back to. Without a version it only gets its hold, or already has it."""

    version: RollbackTarget | None


class Rollback:
    """The changes of one `rollback`, or with `rejects` of one `reject`. Its world's ledger has been loaded."""

    def __init__(
        self, world: ClusterWorld, inventory: Inventory, jobs: Sequence[FormerTarget], *, rejects: bool
    ) -> None:
        self.run, self.ledger, self.inventory, self.rejects = world.run, world.ledger, inventory, rejects
        self._world, self._cluster, self._jobs = world, world.cluster, jobs

    def changes(self) -> list[Change[RollbackFacts]]:
        changes, problems = [], list[Problem]()
        goes_further = all(self._has_finished_going_back(job.address) for job in self._jobs)
        for job in self._jobs:
            commands = self.inventory.commands_for(job.address, job.key)
            try:
                entry = self.entry_of(job.address, commands)
                facts = RollbackFacts(self._version_for(entry, commands, goes_further=goes_further))
            except Failure as error:
                problems += job.report().with_problems(*error.problems).problems
                continue
            changes.append(Change(job, facts, Decision("submit"), commands, entry, "changed"))
        if problems:
            raise Failure(*problems)
        return changes

    def entry_of(self, address: Address, commands: Commands) -> Entry:
        """The entry of a job that can go back."""
        entry = self.ledger.entries.get(address)
        if entry and entry.is_in_doubt:
            entry = recovery.settle(self._cluster, entry, self.ledger.entries.values())
        if not entry or not entry.is_known:
            hint = f"See {commands.for_all_jobs.line('status')}."
            raise failure("no-rollback", "the job has not been deployed to this environment", hint)
        if entry.latest.is_one_shot:
            message = "the job is a one-shot job, and going back would run it again"
            raise failure("no-rollback", message, "Undo what it did with a new job, or with a new commit.")
        claims.refuse_if_anothers(self._cluster, address, self.ledger.owner, commands)
        return entry

    def _has_finished_going_back(self, address: Address) -> bool:
        """Not if its last rollback was cut short, or failed."""
        entry, pin = self.ledger.entries.get(address), self._world.holds.pin_of(address)
        if not entry or not pin or not pin.to:
            return True
        return entry.state == "deployed" and entry.latest.origin_index == (pin.to.origin_index or pin.to.index)

    def _version_for(self, entry: Entry, commands: Commands, *, goes_further: bool) -> RollbackTarget | None:
        pin = self._world.holds.pin_of(entry.address)
        if self.rejects and not pin and not self._is_rejectable(entry):
            hint = f"To go back from a rollout that has ended, run {commands.line('rollback')}."
            raise failure("no-rollback", "no rollout of the job is under way or awaits promotion", hint)
        versions = EarlierVersions(self._world, entry, commands)
        if self.run.options.to and not self.rejects:
            return versions.ready_to_send(versions.at(self.run.options.to))
        if pin and pin.to and not goes_further:
            return versions.ready_to_send(pin.to)
        if pin and self.rejects and not entry.is_under_way:
            return None
        if event := versions.last_healthy():
            return versions.ready_to_send(event)
        if pin or self.rejects:
            return None
        hint = f"Fix it in git instead. {commands.line('history')} shows its attempts."
        raise failure("no-rollback", "the job has no earlier healthy version to go back to", hint)

    def _rollout_of(self, entry: Entry) -> Deployment | None:
        """That of the entry's last attempt, unless that is itself a rollback."""
        registration = entry.latest.registration
        if not entry.attempt or not registration or entry.latest.origin_index:
            return None
        return newest(self._cluster.deployments(entry.address), registration.version)

    def _is_rejectable(self, entry: Entry) -> bool:
        rollout = self._rollout_of(entry)
        if not rollout:
            return entry.is_under_way
        return rollout.is_active or rollout.was_failed_by_hand  # as by a reject that was then cut short

    def fail_rollouts(self, changes: Sequence[Change[RollbackFacts]]) -> None:
        for entry in (change.entry for change in changes if change.entry):
            rollout = self._rollout_of(entry)
            if not rollout or not rollout.is_active:
                continue
            try:
                self._cluster.fail(entry.address, rollout.id)
            except Failure:
                now = self._rollout_of(entry)
                if now and now.is_active:  # otherwise it ended by itself, or we lost the answer
                    raise

    def hold(self, changes: Sequence[Change[RollbackFacts]]) -> None:
        """This comes first, and in one write, so that no deploy undoes a rollback that was cut short."""
        pins = [self._pin_for(change.entry, change.facts.version) for change in changes if change.entry]
        self.ledger.holds.change(lambda holds: functools.reduce(HoldList.with_pin, pins, holds))

    def _pin_for(self, entry: Entry, version: RollbackTarget | None) -> Pin:
        record, to = entry.latest, version.event if version else None
        old_pin = self._world.holds.pin_of(entry.address)
        if old_pin and record.origin_index:
            return replace(old_pin, to=to or old_pin.to)
        actor, now = self.run.actor.name, int(time.time())
        pin = Pin(entry.address, actor, now, record.commit, inputs_digest(record), record.spec, to)
        if record.origin_index:  # resumed and not deployed since, so git still has what was last tried
            events = self.ledger.history.of(entry.address, entry)
            tried = next((event for event in events if not event.origin_index), None)
            return replace(pin, commit=tried.commit, inputs="", fingerprint=tried.fingerprint) if tried else pin
        may_be_a_secrets_fault = to is None or to.secrets != record.secrets
        return pin if may_be_a_secrets_fault else replace(pin, fingerprint=record.fingerprint)


class RollbackApplier:
    """What takes one job back to an earlier version."""

    def __init__(self, context: Context, planned: Change[RollbackFacts]) -> None:
        assert planned.entry
        self._world, self._planned_entry = context.world, planned.entry
        self._job = JobContext(context, planned, context.plan.inventory.options_of(planned.entry))

    def look_again(self, planned: Change[RollbackFacts], *, is_blocked: bool) -> Change[RollbackFacts]:
        """Where it goes has been settled. Its row is about the version that it leaves."""
        return dataclasses.replace(planned, fingerprint=self._planned_entry.latest.fingerprint)

    def apply(self, change: Change[RollbackFacts]) -> Outcome:
        job, entry, version = self._job, self._entry, change.facts.version
        if not version:
            pin = self._world.holds.pin_of(job.address)
            assert pin
            message = f"it was {holding.describe_pin(pin)}, and stays as it is"
            return Outcome("held", problems=(warning("no-rollback", message, f"See {job.commands.line('history')}."),))
        live = job.cluster.job(job.address)
        data = _as_sent(version, live, job.options.preserve_meta)
        attempt = Attempt(_record_of(version, entry, data), secrets.token_hex(6))
        problems = _caveats(version, entry, data)
        is_there = live is not None and not live.is_stopped and digests.has_same_settings(NomadJob.of(data), live)
        if live and is_there and not self._is_failing(live):  # as after an automatic revert
            found = replace(attempt.record, registration=digests.registration_of(live, job.options.preserve_meta))
            entry = job.record(transitions.taken_up(entry, Attempt(found)))
        else:
            if is_there:
                data = edits.stamped(data, attempt.id)
            if live:
                problems += self._overwritten_edits(entry, live, data)
            claim = self._world.claim(job.address)
            entry = submit.register(job, entry, attempt, data, live, claim, is_public=version.is_public)
        outcome = conclude(job, entry, watches=True, promotes="always")
        detail = f"back to {version.event.commit[:7] or f'version {version.event.version}'}"
        if outcome.detail:
            detail += f", {outcome.detail}"
        return Outcome(outcome.result, detail, (*outcome.problems, *problems))

    def finish(self, outcome: Outcome) -> Outcome:
        """What runs now is not as HEAD has it, so HEAD vouches for none of its attributes."""
        return dataclasses.replace(self._job.finish(outcome), rendered=None)

    @computed_once
    def _entry(self) -> Entry:
        """The job's entry, once any attempt that was under way has been ended."""
        entry = self._job.record(self._planned_entry)
        if entry.is_under_way and not entry.is_rolling_back:
            self._job.note_in_history(entry, "failed")
            return self._job.record(transitions.failed(entry))
        return entry

    def _is_failing(self, live: NomadJob) -> bool:
        return evidence.health_now(self._job.cluster, self._job.address, live).state in ("failed", "broken")

    def _overwritten_edits(self, entry: Entry, live: NomadJob, sent: JobData) -> list[Problem]:
        job = self._job
        if entry.state != "deployed" or not drift.is_drifted(entry, live, job.options):
            return []
        edited = self._world.edits_by_hand(entry, live, job.options) or {}
        view = SafeJob(None, job.rendered.sources.public_text if job.rendered else b"")
        return live_edits.overwritten(edited, live, NomadJob.of(sent), view)


def _record_of(version: RollbackTarget, entry: Entry, sent: JobData) -> Record:
    """It has no spec, so the next deploy compares with the live job. No trigger fires, its own or another job's."""
    event, last = version.event, entry.latest
    has_present_secrets = version.is_from_git or event.secrets == last.secrets
    has_its_counts = NomadJob.of(sent).counts == NomadJob.of(version.job).counts
    is_as_git_had_it = has_present_secrets and has_its_counts and not version.is_from_git
    return replace(
        last,
        commit=event.commit,
        vars=event.vars,
        fingerprint=event.fingerprint if is_as_git_had_it else "",
        inputs={},
        spec=None,
        revision=entry.deployed.revision if entry.deployed and entry.deployed.commit else last.revision,
        secrets=last.secrets if has_present_secrets else event.secrets,
        origin_index=event.origin_index or event.index,
        registration=None,
        child="",
        is_unproven=False,
    )


def _as_sent(version: RollbackTarget, live: NomadJob | None, kept_meta: Sequence[str]) -> JobData:
    if not live:
        return version.job
    job = edits.with_counts(edits.unstamped(version.job), live.counts)
    job = edits.with_meta_of(job, live.meta, kept_meta)
    return edits.stamped(job, live.meta[STAMP]) if STAMP in live.meta else job


def _caveats(version: RollbackTarget, entry: Entry, sent: JobData) -> list[Problem]:
    problems = []
    event, last = version.event, entry.latest
    if version.is_from_git:
        message = f"Nomad no longer had version {event.version}, so it was made again from git, with this run's secrets"
        problems.append(warning("no-rollback", message, "Its files and public variables are the same."))
    elif event.secrets != last.secrets or (last.supplied and not last.secrets):
        certainty = "brings back" if event.secrets and last.secrets else "may bring back"
        hint = "If that one has been revoked, revert in git instead, which deploys the present one."
        problems.append(warning("older-secret", f"this {certainty} an older value of a secret", hint))
    before, now = NomadJob.of(version.job).counts, NomadJob.of(sent).counts
    for name in (name for name in now if now[name] != before[name]):
        message = f"group `{name}` keeps its live count of {now[name]}; that version had {before[name]}"
        scale = nomad_command(entry.address, "job scale", entry.id, name, str(before[name]))
        problems.append(warning("drift", message, f"To change it, run {scale}."))
    return problems
