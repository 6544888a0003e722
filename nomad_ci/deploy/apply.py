"""Carrying out one update. It looks again first, since the plan may be minutes old."""

import contextlib
import secrets

from msgspec.structs import replace

from nomad_ci.deploy import submit
from nomad_ci.deploy.conclude import conclude
from nomad_ci.deploy.context import JobContext
from nomad_ci.ledger import claims, digests, transitions
from nomad_ci.ledger.entry import Attempt, Entry, Record
from nomad_ci.ledger.owner import Claim, owned_elsewhere
from nomad_ci.nomad.cluster import Overtaken
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan import adoption, submission, walk
from nomad_ci.plan.comparison import Comparison
from nomad_ci.plan.model import Obstacle, Update
from nomad_ci.plan.observe import Observation, Observer
from nomad_ci.plan.settings import with_settings
from nomad_ci.problems import Failure, Problem, failure, warning
from nomad_ci.results import Outcome

_TRIES = 3  # when an autoscaler or a person changes the job between our look and our write


class Applier:
    """Brings one job to where HEAD has it. `update` is the change as it was last decided."""

    def __init__(self, job: JobContext, comparison: Comparison, update: Update, *, stops_follow: bool) -> None:
        self._job, self._comparison, self._stops_follow = job, comparison, stops_follow
        self.update = update

    def apply(self, obstacle: Obstacle | None) -> Outcome:
        observer = Observer(self._comparison, self._job.ledger)
        for _ in range(_TRIES):
            seen = observer.look_at(self._job.render)
            self.update = walk.behind(seen.update, obstacle)
            decision = self.update.decision
            if decision.action == "fail":
                return Outcome("failed", problems=decision.problems)
            if decision.action == "skip":
                return Outcome("held", problems=decision.problems)
            if decision != seen.update.decision:  # it must wait for another job
                return Outcome("blocked" if decision.action == "block" else "held", problems=decision.problems)
            with contextlib.suppress(Overtaken):
                return self._act(seen)
        message = "the job kept changing in the cluster during the deploy"
        raise failure("nomad-refused", message, "Run again once it is quiet.")

    def _act(self, seen: Observation) -> Outcome:
        job, decision, wanted = self._job, seen.update.decision, seen.update.wanted
        claim = seen.claim or Claim(job.address)
        entry = with_settings(self._comparison.entry(job.target), job.target, self._comparison.request)
        if decision.registers:
            return self._register(entry, seen.live, claim)
        claims.take(job.cluster, claim, job.ledger.owner, job.commands)
        match decision.action:
            case "hold":
                return Outcome("held", problems=decision.problems)
            case "submit":  # a launch alone
                return self._conclude(transitions.taken_up(entry, self._new_attempt()))
            case "resume":
                return self._conclude(transitions.refreshed(entry, wanted))
            case "follow":
                return self._follow(entry, _as_found(wanted, seen.live))
            case "adopt":
                record = _as_found(wanted, seen.live)
                if record.is_one_shot:
                    record = adoption.with_proof(job.cluster, job.address, record, seen.live)
                job.record(transitions.adopted(entry, record))
                return Outcome("adopted")
        job.record(transitions.refreshed(entry, wanted))
        return Outcome("adopted" if claim.rival_of(job.ledger.owner) else "unchanged")

    def _new_attempt(self) -> Attempt:
        is_forced = self._comparison.switches(self._job.target).force
        return Attempt(self.update.wanted, secrets.token_hex(6), is_forced, must_launch=self.update.decision.launches)

    def _register(self, entry: Entry, live: NomadJob | None, claim: Claim) -> Outcome:
        job, attempt = self._job, self._new_attempt()
        stamp = attempt.id if self.update.decision.restamps else None
        data = submission.prepare(job.render.real, job.target, live, stamp)
        is_in_mid_run = live is not None and attempt.record.is_one_shot and not live.is_dead
        if is_in_mid_run and not job.watch.until_idle():
            message = f"its previous run is still going after {job.options.timeout}, and a new version would kill it"
            return Outcome("timed_out", problems=(Problem("timed-out", message, "The next deploy tries again."),))
        return self._conclude(submit.register(job, entry, attempt, data, live, claim))

    def _follow(self, entry: Entry, record: Record) -> Outcome:
        outcome = self._conclude(self._job.record(transitions.taken_up(entry, Attempt(record))))
        if outcome.result == "deployed":
            return outcome._replace(result="unchanged")
        return outcome

    def _conclude(self, entry: Entry) -> Outcome:
        options = self._job.options
        # A new job may be what replaces one that is about to be stopped, so it is watched whatever `detach` says.
        may_be_replacement = self._stops_follow and not entry.was_healthy
        return conclude(self._job, entry, watches=may_be_replacement or not options.detach, promotes=options.promote)


def _as_found(record: Record, live: NomadJob | None) -> Record:
    if not live:
        return record
    return replace(record, registration=digests.registration_of(live))


def promote(job: JobContext) -> Outcome:
    if rival := claims.read(job.cluster, job.address).rival_of(job.ledger.owner):
        raise Failure(owned_elsewhere(rival, job.commands))
    entry = job.ledger.entries.get(job.address)
    if not entry or entry.state not in ("watching", "awaiting_promotion"):
        problem = warning(
            "awaiting-promotion", "no rollout of ours awaits promotion", f"See {job.commands.line('status')}."
        )
        return Outcome("unchanged", problems=(problem,))
    return conclude(job, entry, watches=True, promotes=True)
