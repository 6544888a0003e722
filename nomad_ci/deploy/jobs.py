"""Applying the change of a job that HEAD has, and promoting one."""

import dataclasses
import secrets

from msgspec.structs import replace

from nomad_ci.core.problems import Failure, Problem, warning
from nomad_ci.deploy import submit, waiting
from nomad_ci.deploy.conclude import Promotion, conclude
from nomad_ci.deploy.context import Context, JobContext
from nomad_ci.ledger import claims, digests, transitions
from nomad_ci.ledger.entry import Attempt, Entry, Record, Release
from nomad_ci.ledger.owner import Claim
from nomad_ci.nomad import edits
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.cluster import Overtaken
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.plan import holding
from nomad_ci.plan.jobs import adoption, drift, live_edits, submission
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.jobs.observe import missing_inputs
from nomad_ci.plan.jobs.settings import with_settings
from nomad_ci.plan.model import Change, Outcome


class JobApplier:
    """What brings one job to where HEAD has it."""

    def __init__(self, context: Context, planned: Change[JobFacts]) -> None:
        self._context, self._world, self._plan = context, context.world, context.plan
        self._target = planned.job
        self._planned = planned
        self._job = JobContext(context, planned, self._target.options)
        assert self._job.rendered
        self._rendered = self._job.rendered

    def look_again(self, planned: Change[JobFacts], *, is_blocked: bool) -> Change[JobFacts]:
        self._job.ledger.holds.load()
        change = self._context.observer.observe(self._rendered).with_warnings(*planned.warnings)
        would_store_values = change.has_new_values and (change.decision.keeps_values or change.action == "submit")
        if not would_store_values and (is_blocked or not change.decision.registers):
            return change
        try:
            problems = self._context.checks.problems(change, self._rendered, change.facts.live)
        except Failure as error:
            problems = list(error.problems)
        if is_blocked:  # what it waits for may yet make the Variable
            problems = [problem for problem in problems if problem.code != "missing-variable"]
        if any(problem.severity == "error" for problem in problems):
            return change.instead("fail", *problems)
        return change.with_warnings(*problems)

    def apply(self, change: Change[JobFacts]) -> Outcome:
        pin = self._world.holds.pin_of(change.address)
        if change.decision.keeps_values:
            waiting.keep(self._world, self._plan, change)
        elif change.waits:
            waiting.take_back(self._world, self._plan, self._planned, change.decision.problems)
        try:
            outcome = self._apply(change)
        except Failure as error:
            if not isinstance(error, Overtaken):
                waiting.take_back(self._world, self._plan, self._planned, error.problems)
            raise
        if pin and change.decision.ends_pin and not change.waits:
            self._job.ledger.holds.change(lambda holds: holds.without_spent_pin(pin))
        return outcome

    def _apply(self, change: Change[JobFacts]) -> Outcome:
        if change.decision.registers:
            return self._register(change)
        if change.waits and not change.decision.takes_claim:
            return Outcome.of_waiting(change)
        self._context.take_claim(change)
        return self._without_registering(change)

    def finish(self, outcome: Outcome) -> Outcome:
        if outcome.result == "held" and self._target.secret_overrides:
            message = "its secret --var was dropped, since the job is held and such values are not stored"
            outcome = outcome.with_problems(Problem("held", message, "Pass it again next time."))
        if outcome.result in ("held", "blocked") and self._has_lost_its_values():
            message = "its new values were not stored, so no later deploy will send them"
            outcome = outcome.with_problems(warning("values", message, "Give them again once it can go ahead."))
        return self._job.finish(outcome)

    def _has_lost_its_values(self) -> bool:
        entry = self._world.entries.get(self._job.address)
        if not self._planned.has_new_values or not self._planned.values:
            return False
        return not entry or self._target.values not in (entry.vars, entry.latest.vars)

    def _without_registering(self, change: Change[JobFacts]) -> Outcome:
        job, live = self._job, change.facts.live
        entry = with_settings(change.entry, self._target, self._world.run)
        if not change.decision.is_rolled_back:
            entry = replace(entry, waiting=None)  # the job already renders as those values would have it
            if change.action != "hold":
                waiting.clear_other_ids(self._world, self._plan, change)
        match change.action:
            case "hold":
                return Outcome.of_waiting(change)
            case "submit":  # a launch alone
                return self._conclude(transitions.taken_up(entry, _new_attempt(change)))
            case "resume":
                return self._resume(change, transitions.refreshed(entry, change.wanted))
            case "follow":
                attempt = Attempt(self._as_found(change.wanted, live))
                outcome = self._conclude(job.record(transitions.taken_up(entry, attempt)))
                return dataclasses.replace(outcome, result="unchanged") if outcome.result == "deployed" else outcome
            case "adopt":
                record = self._as_found(change.wanted, live)
                if record.is_one_shot:
                    record = adoption.with_proof(job.cluster, job.address, record, live)
                job.record(transitions.adopted(entry, record))
                return Outcome("adopted")
        job.record(transitions.refreshed(entry, change.wanted))
        return Outcome("adopted" if change.facts.rival else "unchanged")

    def _register(self, change: Change[JobFacts]) -> Outcome:
        job, live, attempt = self._job, change.facts.live, _new_attempt(change)
        entry = with_settings(change.entry, self._target, self._world.run)
        stamp = attempt.id if change.decision.restamps else None
        data = submission.prepare(self._spec_to_send(change), self._target, live, stamp)
        overwritten = self._overwritten_edits(change, NomadJob.of(data))
        if live and attempt.record.is_one_shot and not live.is_dead and (postponed := self._wait_for_last_run()):
            return postponed
        if live and _has_succeeded_unseen(entry, live):
            job.note_in_history(entry, "deployed")
            entry = job.record(transitions.succeeded(entry))
        claim, is_public = change.claim or Claim(job.address), not self._rendered.may_hold_secret
        try:
            entry = submit.register(job, entry, attempt, data, live, claim, is_public=is_public)
        except ClusterError as error:
            if error.is_refusal and not isinstance(error, Overtaken):
                refused = replace(attempt.record, registration=None, release=Release(attempt.record.commit))
                job.note_in_history(entry, "failed", refused, cause=f"Nomad refused it ({error.problem.code})")
            raise
        waiting.clear_other_ids(self._world, self._plan, change)
        return self._conclude(entry).with_problems(*overwritten)

    def _spec_to_send(self, change: Change[JobFacts]) -> JobData:
        """The job from git. An unchanged one whose secrets this run lacks is sent again as Nomad has it."""
        if change.facts.is_as_recorded and not self._rendered.has_inputs and (copy := self._copy_in_nomad(change)):
            return edits.without_bookkeeping(edits.unstamped(copy.data))
        if self._target.absent:
            raise missing_inputs(self._target, change.commands)
        return self._rendered.real

    def _copy_in_nomad(self, change: Change[JobFacts]) -> NomadJob | None:
        """The version that is the job's last attempt, with its present secrets, if Nomad has one."""
        entry, live = change.entry, change.facts.live
        if not entry or not live:
            return None
        record = entry.latest
        if not record.registration or record.differed_at_adoption:
            return None
        if record.is_one_shot and record.registration.secrets != record.secrets:  # a rotation does not send such a job
            return None
        if ours := drift.our_version(self._job.cluster, entry):
            return ours
        return live if drift.is_still(record, live, self._job.options) else None

    def _overwritten_edits(self, change: Change[JobFacts], sent: NomadJob) -> list[Problem]:
        entry, live, options = change.entry, change.facts.live, self._job.options
        if not entry or not live or not change.facts.is_drifted or drift.is_reverted(entry, live, options):
            return []
        edited = self._world.edits_by_hand(entry, live, options)
        if edited is None:
            earlier = self._world.baseline.earlier(self._rendered, entry)
            edited = live_edits.unlike_git(earlier.rendered if earlier else None, live, options)
        return live_edits.overwritten(edited, live, sent, self._rendered.safe)

    def _wait_for_last_run(self) -> Outcome | None:
        """The outcome of a one-shot job that is not to be submitted after all."""
        job = self._job
        if not job.watch.until_idle():
            message = f"its previous run is still going after {job.options.timeout}, and a new version would kill it"
            return Outcome("timed_out", problems=(Problem("timed-out", message, "The next deploy tries again."),))
        if pause := job.ledger.holds.load().pause_of(job.address, self._target.key):
            return Outcome("held", problems=(holding.paused(pause, job.commands),))
        return None

    def _resume(self, change: Change[JobFacts], entry: Entry) -> Outcome:
        if not entry.is_rolling_back:
            return self._conclude(entry)
        outcome = conclude(self._job, entry, watches=True, promotes="always")
        if outcome.result == "deployed" and change.decision.problems:  # it is back, and so not as HEAD has it
            return Outcome("held", problems=change.decision.problems)
        return outcome

    def _conclude(self, entry: Entry) -> Outcome:
        options = self._job.options
        # A new job may be what replaces one that is about to be stopped, so it is watched whatever `detach` says.
        watches = not options.detach or (not entry.was_healthy and self._context.has_removals)
        is_anothers = entry.latest.commit != self._target.release.commit
        promotes: Promotion = "unless_paused" if options.promote else "never"
        return conclude(self._job, entry, watches=watches, promotes=promotes, is_anothers=is_anothers)

    def _as_found(self, record: Record, live: NomadJob | None) -> Record:
        if not live:
            return record
        return replace(record, registration=digests.registration_of(live, self._job.options.preserve_meta))


def _new_attempt(change: Change[JobFacts]) -> Attempt:
    is_forced = change.facts.options.force
    return Attempt(change.wanted, secrets.token_hex(6), is_forced, must_launch=change.decision.launches)


def _has_succeeded_unseen(entry: Entry, live: NomadJob) -> bool:
    """As when its canaries were promoted in Nomad's UI. It is then the version to go back to."""
    tried = entry.latest.registration
    is_live = tried is not None and tried.index == live.job_modify_index
    return entry.is_under_way and is_live and live.is_stable and live.shape.type == "service"


class PromotionFacts:
    """The mark of a change that `promote` asks for. Its entry says all the rest."""


class PromotionApplier:
    """What promotes one job's canaries, and watches the rest of its rollout."""

    def __init__(self, context: Context, planned: Change[PromotionFacts]) -> None:
        self._job = JobContext(context, planned, context.plan.inventory.targets[planned.address].options)

    def look_again(self, planned: Change[PromotionFacts], *, is_blocked: bool) -> Change[PromotionFacts]:
        claims.refuse_if_anothers(self._job.cluster, planned.address, self._job.ledger.owner, planned.commands)
        return planned

    def apply(self, change: Change[PromotionFacts]) -> Outcome:
        if change.entry and change.entry.state in ("watching", "awaiting_promotion"):
            return conclude(self._job, change.entry, watches=True, promotes="always")
        hint = f"See {change.commands.line('status')}."
        problem = warning("awaiting-promotion", "no rollout of ours awaits promotion", hint)
        return Outcome("unchanged", problems=(problem,))

    def finish(self, outcome: Outcome) -> Outcome:
        return self._job.finish(outcome)
