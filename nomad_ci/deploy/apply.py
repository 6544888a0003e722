"""Carrying out one update. It looks again first, since the plan may be minutes old."""

import secrets

from msgspec.structs import replace

from nomad_ci.config.settings import JobOptions
from nomad_ci.deploy import payload, submit
from nomad_ci.deploy.conclude import Promotion, conclude
from nomad_ci.deploy.context import JobContext
from nomad_ci.deploy.reviewed import Review
from nomad_ci.ledger import claims, digests, transitions
from nomad_ci.ledger.entry import Attempt, Entry, Record
from nomad_ci.ledger.owner import Claim
from nomad_ci.nomad import edits
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.cluster import Overtaken
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.plan import adoption, drift, holding, submission, walk
from nomad_ci.plan.baseline import Baseline
from nomad_ci.plan.comparison import Comparison
from nomad_ci.plan.model import Obstacle, Update
from nomad_ci.plan.observe import Observation, Observer, is_as_recorded, missing_inputs
from nomad_ci.plan.settings import with_settings
from nomad_ci.problems import Problem, warning
from nomad_ci.render.renders import Render
from nomad_ci.results import Outcome
from nomad_ci.review import live_edits


class Applier:
    """Brings one job to where HEAD has it. `update` is the change as it was last decided."""

    def __init__(
        self,
        job: JobContext,
        render: Render,
        comparison: Comparison,
        history: Baseline,
        update: Update,
        review: Review | None,
    ) -> None:
        self._job, self._render, self._comparison, self._review = job, render, comparison, review
        self._target, self._holds = render.target, job.ledger.holds
        self._history = history
        self._stops_follow = False
        self.update = update

    def apply(self, obstacle: Obstacle | None, *, stops_follow: bool) -> Outcome:
        self._stops_follow = stops_follow
        outcome = submit.again_if_overtaken(
            lambda: self._look_and_act(obstacle), "the job kept changing in the cluster during the deploy"
        )
        self._lift_spent_pin()
        return outcome

    def _look_and_act(self, obstacle: Obstacle | None) -> Outcome:
        job = self._job
        self._holds.load()
        seen = Observer(self._comparison, job.ledger).look_at(self._render)
        self.update = walk.behind(seen.update, obstacle)
        decision = self.update.decision
        if decision.action == "fail":
            return Outcome("failed", problems=decision.problems)
        if decision.action == "block":
            return Outcome("blocked", problems=decision.problems)
        if decision.action == "skip" or decision != seen.update.decision:
            return Outcome("held", problems=decision.problems)
        if decision.action != "submit":
            return self._act(seen)
        entry = self._comparison.entry(self._target)
        difference = (
            self._review.of_update(job.cluster, seen, self._target, entry, job.commands) if self._review else None
        )
        if difference and difference.severity == "error":
            return Outcome("held", problems=(difference,))
        overwritten = self._overwritten_edits(seen, entry)
        outcome = self._act(seen)
        if outcome.result == "held":
            return outcome
        return outcome._replace(problems=(*outcome.problems, *filter(None, (difference, overwritten))))

    def _overwritten_edits(self, seen: Observation, entry: Entry | None) -> Problem | None:
        live, options, render = seen.live, self._job.options, self._render
        if not entry or not live or not seen.update.is_drifted or not seen.update.decision.registers:
            return None
        if drift.is_reverted(entry, live, options):
            return None

        def deployed() -> Render | None:
            earlier = self._history.earlier(render, entry)
            return earlier.render if earlier else None

        keys = live_edits.edits_in(self._job.cluster, entry, live, options, deployed)
        sent = submission.prepare(self._spec_to_send(entry, live), self._target, live)
        return live_edits.overwritten(keys, live, sent, render, render.sources.public.text)

    def _lift_spent_pin(self) -> None:
        """A rollback's hold ends once the job has been deployed from git again."""
        address, entry = self._job.address, self._comparison.entry(self._target)
        if (
            self._holds.current.pin_of(address)
            and entry
            and self.update.decision.action in ("submit", "follow", "nothing")
        ):
            has_gone_through = entry.latest.fingerprint == self._target.fingerprint and not entry.latest.origin_index
            if has_gone_through:
                self._holds.change(lambda holds: holds.without_pin(address))

    def _act(self, seen: Observation) -> Outcome:
        job, decision, wanted = self._job, seen.update.decision, seen.update.wanted
        claim = seen.claim or Claim(job.address)
        entry = with_settings(self._comparison.entry(self._target), self._target, self._comparison.request)
        if decision.registers:
            return self._register(entry, seen.live, claim)
        claims.take(job.cluster, claim, job.ledger.owner, job.commands)
        match decision.action:
            case "hold":
                return Outcome("held", problems=decision.problems)
            case "submit":  # a launch alone
                return self._conclude(transitions.taken_up(entry, self._new_attempt()))
            case "resume":
                return self._resume(transitions.refreshed(entry, wanted))
            case "follow":
                return self._follow(entry, _as_found(wanted, seen.live, job.options))
            case "adopt":
                record = _as_found(wanted, seen.live, job.options)
                if record.is_one_shot:
                    record = adoption.with_proof(job.cluster, job.address, record, seen.live)
                job.record(transitions.adopted(entry, record))
                return Outcome("adopted")
        job.record(transitions.refreshed(entry, wanted))
        return Outcome("adopted" if claim.rival_of(job.ledger.owner) else "unchanged")

    def _new_attempt(self) -> Attempt:
        is_forced = self._comparison.switches(self._target).force
        return Attempt(self.update.wanted, secrets.token_hex(6), is_forced, must_launch=self.update.decision.launches)

    def _register(self, entry: Entry, live: NomadJob | None, claim: Claim) -> Outcome:
        job, attempt = self._job, self._new_attempt()
        stamp = attempt.id if self.update.decision.restamps else None
        spec = self._spec_to_send(entry, live)
        data = submission.prepare(spec, self._target, live, stamp)
        if live and attempt.record.is_one_shot and not live.is_dead and (outcome := self._wait_for_last_run()):
            return outcome
        if live and _has_succeeded_unseen(entry, live):
            job.note_in_history(entry, "deployed")
            entry = job.record(transitions.succeeded(entry))
        is_public = not self._render.sources.lacking and not payload.may_hold_secret(self._render)
        source = payload.stored_source(data, attempt, is_public=is_public)
        try:
            entry = submit.register(job, entry, attempt, data, source, live, claim)
        except ClusterError as error:
            if error.is_refusal and not isinstance(error, Overtaken):
                job.note_in_history(entry, "failed", replace(attempt.record, registration=None))
            raise
        return self._conclude(entry)

    def _spec_to_send(self, entry: Entry, live: NomadJob | None) -> JobData:
        """The job from git. An unchanged one whose secrets this run lacks is sent again as Nomad has it."""
        needs_copy = bool(self._render.sources.lacking) and is_as_recorded(self.update.wanted, entry)
        if live and needs_copy and (copy := _copy_in_nomad(self._job, entry, live)):
            return edits.without_bookkeeping(edits.unstamped(copy.data))
        if self._target.absent:
            raise missing_inputs(self._target, self._job.commands)
        return self._render.real

    def _wait_for_last_run(self) -> Outcome | None:
        """None if the job may now be submitted."""
        job = self._job
        if not job.watch.until_idle():
            message = f"its previous run is still going after {job.options.timeout}, and a new version would kill it"
            return Outcome("timed_out", problems=(Problem("timed-out", message, "The next deploy tries again."),))
        if pause := self._holds.load().pause_of(job.address, self._target.key):
            return Outcome("held", problems=(holding.paused(pause, job.commands),))
        return None

    def _resume(self, entry: Entry) -> Outcome:
        if not holding.is_rolling_back(entry):
            return self._conclude(entry)
        outcome = conclude(self._job, entry, watches=True, promotes="always")
        if outcome.result == "deployed" and self.update.decision.problems:  # it is back, and so not as HEAD has it
            return Outcome("held", problems=self.update.decision.problems)
        return outcome

    def _follow(self, entry: Entry, record: Record) -> Outcome:
        outcome = self._conclude(self._job.record(transitions.taken_up(entry, Attempt(record))))
        if outcome.result == "deployed":
            return outcome._replace(result="unchanged")
        return outcome

    def _conclude(self, entry: Entry) -> Outcome:
        options = self._job.options
        # A new job may be what replaces one that is about to be stopped, so it is watched whatever `detach` says.
        watches = not options.detach or (self._stops_follow and not entry.was_healthy)
        is_anothers = entry.latest.commit != self._comparison.request.origin.commit
        promotes: Promotion = "unless_paused" if options.promote else "never"
        return conclude(self._job, entry, watches=watches, promotes=promotes, is_anothers=is_anothers)


def _copy_in_nomad(job: JobContext, entry: Entry, live: NomadJob) -> NomadJob | None:
    """The version that is the entry's last attempt, with its present secrets, if Nomad has one."""
    record = entry.latest
    if not record.registration or record.differed_at_adoption:
        return None
    if record.is_one_shot and record.registration.secrets != record.secrets:  # a rotation does not send such a job
        return None
    if ours := drift.our_version(job.cluster, entry):
        return ours
    return live if drift.is_still(record, live, job.options) else None


def _has_succeeded_unseen(entry: Entry, live: NomadJob) -> bool:
    """As when its canaries were promoted in Nomad's UI. It is then the version to go back to."""
    tried = entry.latest.registration
    is_live = tried is not None and tried.index == live.job_modify_index
    return entry.is_under_way and is_live and live.is_stable and live.shape.type == "service"


def _as_found(record: Record, live: NomadJob | None, options: JobOptions) -> Record:
    if not live:
        return record
    return replace(record, registration=digests.registration_of(live, options.preserve_meta))


def promote(job: JobContext) -> Outcome:
    claims.refuse_if_anothers(job.cluster, job.address, job.ledger.owner, job.commands)
    entry = job.ledger.entries.get(job.address)
    if not entry or entry.state not in ("watching", "awaiting_promotion"):
        problem = warning(
            "awaiting-promotion", "no rollout of ours awaits promotion", f"See {job.commands.line('status')}."
        )
        return Outcome("unchanged", problems=(problem,))
    return conclude(job, entry, watches=True, promotes="always")
