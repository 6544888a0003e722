"""`rollback` and `reject`: changes that take jobs back to an earlier release, and the holds that keep them there."""

import dataclasses
import functools
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from nomad_ci.config.settings import JobOptions
from nomad_ci.core.address import Address
from nomad_ci.core.hints import Commands, nomad_command
from nomad_ci.core.problems import Failure, Problem, failure, warning
from nomad_ci.deploy import submit, waiting
from nomad_ci.deploy.conclude import conclude
from nomad_ci.deploy.context import Context, JobContext
from nomad_ci.deploy.rollback_target import EarlierVersions, RollbackTarget
from nomad_ci.ledger import claims, digests, format_2, transitions
from nomad_ci.ledger.entry import Attempt, Entry, Record
from nomad_ci.ledger.holds import HoldList, Pin, inputs_digest
from nomad_ci.nomad import edits, evidence
from nomad_ci.nomad.job import STAMP, JobData, NomadJob
from nomad_ci.nomad.rollout import Deployment, newest
from nomad_ci.plan import holding
from nomad_ci.plan.inventory import Inventory
from nomad_ci.plan.jobs import drift, live_edits, recovery, values
from nomad_ci.plan.model import Change, Decision, FormerTarget, Outcome
from nomad_ci.plan.world import ClusterWorld
from nomad_ci.render.safe_job import SafeJob


@dataclass(frozen=True)
class RollbackFacts:
    """Where one job goes back to. Without a version it only gets its hold, or already has it."""

    version: RollbackTarget | None
    is_a_repeat: bool = False


class Rollback:
    """The changes of one `rollback`, or with `rejects` of one `reject`. Its world's ledger has been loaded."""

    def __init__(
        self, world: ClusterWorld, inventory: Inventory, jobs: Sequence[FormerTarget], *, rejects: bool
    ) -> None:
        self.run, self.ledger, self.inventory, self.rejects = world.run, world.ledger, inventory, rejects
        self._world, self._cluster, self._jobs = world, world.cluster, jobs

    def changes(self) -> list[Change[RollbackFacts]]:
        changes, problems = [], list[Problem]()
        is_a_repeat = any(self._is_unfinished(job.address) for job in self._jobs)
        for job in self._jobs:
            commands = self.inventory.commands_for(job.address, job.key)
            try:
                entry = self.entry_of(job.address, commands)
                facts = self._facts_for(entry, commands, is_a_repeat=is_a_repeat)
            except Failure as error:
                problems += job.report().with_problems(*error.problems).problems
                continue
            undone = values.between(entry.latest.release.vars, facts.version.release.vars) if facts.version else ()
            changes.append(Change(job, facts, Decision("submit"), commands, entry, "changed", values=undone))
        if problems:
            raise Failure(*problems)
        return changes

    def can_go_beside_a_deploy(self) -> bool:
        """Whether it need not wait for another run. An older release's would not notice it, nor would a register."""
        self.ledger.load()
        entries = [self.ledger.entries.get(job.address) for job in self._jobs]
        return self.ledger.is_migrated and not any(entry and entry.is_in_doubt for entry in entries)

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

    def _current_pin(self, address: Address) -> Pin | None:
        """The job's hold, unless something else has been deployed since that rollback."""
        entry, pin = self.ledger.entries.get(address), self._world.holds.pin_of(address)
        if not entry or not pin:
            return None
        return pin if entry.latest.origin_index or pin.covers(entry.latest) else None

    def _is_unfinished(self, address: Address) -> bool:
        """Whether its last rollback was cut short, or failed."""
        pin = self._current_pin(address)
        if not pin or not pin.to:
            return False
        entry = self.ledger.entries[address]
        return pin.is_unfinished or entry.state != "deployed" or entry.latest.origin_index != pin.to.origin

    def _facts_for(self, entry: Entry, commands: Commands, *, is_a_repeat: bool) -> RollbackFacts:
        pin, run_url = self._current_pin(entry.address), self.run.actor.run_url
        if self.rejects and not pin and not self._is_rejectable(entry):
            hint = f"To go back from a rollout that has ended, run {commands.line('rollback')}."
            raise failure("no-rollback", "no rollout of the job is under way or awaits promotion", hint)
        versions = EarlierVersions(self._world, entry, commands, self.inventory.options_of(entry))
        named = versions.at(self.run.options.to) if self.run.options.to else None
        if pin and (is_a_repeat or (run_url and pin.run_url == run_url)):
            repeated = pin.to
        else:
            repeated = versions.brought_back_by(run_url)
        if repeated and (not named or named.commit == repeated.commit):
            return RollbackFacts(versions.ready_to_send(repeated), is_a_repeat=True)
        if named:
            return RollbackFacts(versions.ready_to_send(named))
        if pin and self.rejects and not entry.is_under_way:
            return RollbackFacts(None, is_a_repeat=True)
        if event := versions.last_healthy():
            return RollbackFacts(versions.ready_to_send(event))
        if pin or self.rejects:
            return RollbackFacts(None, is_a_repeat=pin is not None)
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
        pins = [self._pin_for(change.entry, change.facts) for change in changes if change.entry]
        self.ledger.holds.change(lambda holds: functools.reduce(HoldList.with_pin, pins, holds))

    def _pin_for(self, entry: Entry, facts: RollbackFacts) -> Pin:
        record, to = entry.latest, facts.version.event if facts.version else None
        actor, now, head = self.run.actor, int(time.time()), self.run.origin.commit
        reason = self.run.options.reason.strip()
        if old := self._current_pin(entry.address):
            pin = replace(old, to=to or old.to, run_url=actor.run_url, is_unfinished=True, reason=reason or old.reason)
            return pin if facts.is_a_repeat else replace(pin, actor=actor.name, time=now, head=head)
        pin = Pin(entry.address, actor.name, now, record.release, inputs_digest(record), record.spec, to)
        pin = replace(pin, head=head, run_url=actor.run_url, is_unfinished=True, reason=reason)
        if record.origin_index:  # resumed and not deployed since, so git still has what was last tried
            events = self.ledger.history.of(entry.address, entry)
            tried = next((event for event in events if not event.origin_index), None)
            return replace(pin, release=tried.release, inputs="", fingerprint=tried.fingerprint) if tried else pin
        may_be_a_secrets_fault = to is None or to.secrets != record.secrets
        return pin if may_be_a_secrets_fault else replace(pin, fingerprint=record.fingerprint)


class RollbackApplier:
    """What takes one job back to an earlier version."""

    def __init__(self, context: Context, planned: Change[RollbackFacts]) -> None:
        assert planned.entry
        self._world, self._plan, self._planned_entry = context.world, context.plan, planned.entry
        self._job = JobContext(context, planned, context.plan.inventory.options_of(planned.entry))

    def look_again(self, planned: Change[RollbackFacts], *, is_blocked: bool) -> Change[RollbackFacts]:
        """Where it goes has been settled. Its row is about the version that it leaves."""
        return dataclasses.replace(planned, fingerprint=self._planned_entry.latest.fingerprint)

    def apply(self, change: Change[RollbackFacts]) -> Outcome:
        job, entry, version = self._job, self._ended_entry(), change.facts.version
        waiting.clear_other_ids(self._world, self._plan, change)
        if not version:
            pin = self._world.holds.pin_of(job.address)
            assert pin
            message = f"it was {holding.describe_pin(pin)}, and stays as it is"
            return Outcome("held", problems=(warning("no-rollback", message, f"See {job.commands.line('history')}."),))
        live = job.cluster.job(job.address)
        data = _as_sent(version, live, job.options)
        attempt = Attempt(_record_of(version, entry, data), secrets.token_hex(6))
        problems = _caveats(version, self._planned_entry, data)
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

    def _ended_entry(self) -> Entry:
        """The job's entry, once any attempt that was under way has been ended. Values that waited are no fix."""
        job = self._job
        entry = job.ledger.entries.get(job.address, self._planned_entry)
        if entry.is_in_doubt:
            entry = recovery.settle(job.cluster, entry, job.ledger.entries.values())
        if entry.is_under_way and not entry.is_rolling_back:
            job.note_in_history(entry, "failed")
            entry = transitions.failed(entry)
        return job.record(replace(entry, waiting=None))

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
    _, stored_secrets = format_2.split_secrets(last.kept_vars)
    return replace(
        last,
        release=version.release,
        kept_vars={**event.kept_vars, **stored_secrets},
        fingerprint=event.fingerprint if is_as_git_had_it else "",
        inputs={},
        spec=None,
        revision=entry.deployed.revision if entry.deployed and entry.deployed.commit else last.revision,
        secrets=last.secrets if has_present_secrets else event.secrets,
        origin_index=event.origin,
        registration=None,
        child="",
        is_unproven=False,
    )


def _as_sent(version: RollbackTarget, live: NomadJob | None, options: JobOptions) -> JobData:
    """A count that git has changed goes back. Any other stays as it is live, as does all that `preserve_*` keeps."""
    if not live:
        return version.job
    undone = set(version.recounted) - set(drift.groups_with_kept_counts(live, options))
    counts = {name: count for name, count in live.counts.items() if name not in undone}
    job = edits.with_counts(edits.unstamped(version.job), counts)
    if options.preserve_resources:
        job = edits.with_resources_of(job, live.data)
    job = edits.with_meta_of(job, live.meta, options.preserve_meta)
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
    if entry.waiting and values.between(entry.standing.vars, entry.vars):
        message = f"it no longer waits to deploy {holding.describe_release(entry.waiting)}"
        problems.append(warning("values", message, "If those values are the fix, give them again."))
    if last.release.vars and not version.has_known_values:
        message = "that version is older than the job's history, so its --var values are not known"
        problems.append(warning("values", message, "Give them with the next deploy, or it goes by git's."))
    before, now = NomadJob.of(version.job).counts, NomadJob.of(sent).counts
    for name in (name for name in now if now[name] != before[name]):
        message = f"group `{name}` keeps its live count of {now[name]}; that version had {before[name]}"
        scale = nomad_command(entry.address, "job scale", entry.id, name, str(before[name]))
        problems.append(warning("drift", message, f"To change it, run {scale}."))
    return problems
