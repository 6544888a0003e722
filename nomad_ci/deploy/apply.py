"""Carries out the decision for one job: record the intent, register, watch, record the outcome."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from nomad_ci.deploy import payload
from nomad_ci.deploy.progress import Progress
from nomad_ci.deploy.watch import Outcome, Watch
from nomad_ci.ledger import claims as ownership
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.store import Ledger
from nomad_ci.nomad import specs
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.binary import JobData
from nomad_ci.plan import adoption, decide, examine, recovery, submission
from nomad_ci.plan.examine import Finding
from nomad_ci.plan.survey import Obstacle, Survey
from nomad_ci.problems import Failure, Problem, failure, some_of, warning
from nomad_ci.render.rendering import Rendering
from nomad_ci.results import JobReport, Result
from nomad_ci.review import facts

_TRIES = 3  # when an autoscaler or a person changes the job between our look and our write


@dataclass(frozen=True)
class Context:
    ledger: Ledger
    progress: Progress
    halt: threading.Event


@dataclass(frozen=True)
class Ending:
    result: Result
    detail: str = ""
    problems: tuple[Problem, ...] = ()


class _Overtaken(Exception):
    pass


class Application:
    def __init__(self, context: Context, survey: Survey, rendering: Rendering) -> None:
        self._context, self._survey, self._rendering = context, survey, rendering
        self._ledger, self._cluster, self._target = context.ledger, context.ledger.cluster, rendering.target
        self._address, self._options = self._target.address, self._target.options
        self._report = survey.report(self._target, survey.want(self._target))
        self._watch = Watch(self._cluster, self._address, self._options, self._tell, context.halt)

    def run(self, obstacle: Obstacle | None) -> JobReport | None:
        """None for a job that turns out to be settled and untouched."""
        return self._reported(lambda: self._decide_and_act(obstacle))

    def promote(self) -> JobReport | None:
        return self._reported(self._promote)

    def _reported(self, act: Callable[[], Ending]) -> JobReport | None:
        try:
            ending = act()
        except Failure as error:
            if error.problems[0].code == "lease":
                raise
            ending = Ending("failed", problems=error.problems)
        if ending.result == "unchanged" and self._report.change == "none" and not ending.problems:
            return None
        live = facts.gather(self._cluster, self._address, None, None)
        with contextlib.suppress(ClusterError):  # the outcome stands without them
            live = facts.gather(self._cluster, self._address, self._cluster.job(self._address), self._rendering)
        self._context.progress.finish(self._report.name, ending.result.replace("_", " "))
        report = replace(self._report, result=ending.result, detail=ending.detail, live=live)
        return report.with_problems(*self._rendering.scrubbed(ending.problems))

    def _tell(self, state: str) -> None:
        is_quoting = "cannot be placed" in state
        self._context.progress.update(self._report.name, self._rendering.scrubber()(state) if is_quoting else state)

    def _decide_and_act(self, obstacle: Obstacle | None) -> Ending:
        survey, target = self._survey, self._target
        flags = survey.flags(target)
        if target.absent and not flags.force:
            message = (
                f"{some_of(f'`{name}`' for name in target.absent)} was supplied last time, and is missing or empty now"
            )
            raise failure(
                "missing-input", message, "Supply it again. To go without, deploy this job once with --force."
            )
        for _ in range(_TRIES):
            entry = survey.entry(target)
            want = examine.with_spec(survey.want(target), entry, self._rendering)
            finding = examine.examine(self._cluster, self._ledger.owner, self._rendering, want, entry, flags)
            if finding.decision.action == "submit" and obstacle:
                return Ending("blocked" if obstacle.is_failure else "held", problems=(obstacle.problem(),))
            with contextlib.suppress(_Overtaken):
                return self._act(finding)
        raise failure(
            "nomad-refused", "the job kept changing in the cluster during the deploy", "Run again once it is quiet."
        )

    def _act(self, finding: Finding) -> Ending:
        decision, live = finding.decision, finding.live
        problems = (decision.problem,) if decision.problem else ()
        if decision.action == "refuse":
            return Ending("failed", problems=problems)
        entry = self._survey.refreshed(self._target, finding.want)
        if decision.is_new_spec:
            entry = replace(entry, revision=specs.revision_of(entry.spec))
        if decision.action == "submit":
            return self._submit(finding, entry)
        self._claim(finding)
        is_takeover = bool(finding.claim and finding.claim.rival_of(self._ledger.owner))
        match decision.action:
            case "hold":
                return Ending("held", problems=problems)
            case "resume":
                return self._see_through(entry)
            case "follow" if live:
                ending = self._see_through(
                    self._record(replace(adoption.with_live(entry, live), state="watching", child=""))
                )
                return replace(ending, result="unchanged") if ending.result == "deployed" else ending
            case "adopt":
                adopted = replace(entry, state="deployed", was_healthy=True)
                self._record(adoption.with_live(adopted, live) if live else adopted)
                return Ending("adopted")
        self._record(replace(entry, state="deployed") if entry.state == "released" else entry)
        return Ending("adopted" if is_takeover else "unchanged")

    def _claim(self, finding: Finding) -> None:
        if finding.claim:
            ownership.take(self._cluster, finding.claim, self._ledger.owner)

    def _record(self, entry: Entry) -> Entry:
        if entry != self._ledger.entries.get(self._address):
            self._ledger.record(entry)
        self._survey.revisions[self._target.job.jobspec] = entry.revision
        return self._ledger.entries[self._address]

    def _submit(self, finding: Finding, entry: Entry) -> Ending:
        decision, live = finding.decision, finding.live
        is_forced = self._survey.flags(self._target).force
        entry = replace(
            entry, attempt=secrets.token_hex(6), is_forced=is_forced, must_launch=decision.launches, child=""
        )
        if not decision.registers:
            self._claim(finding)
            return self._see_through(replace(entry, state="watching"))
        job = submission.prepare(
            self._rendering.real, self._address, live, self._options, entry.attempt * decision.restamps
        )
        if live and specs.is_one_shot(entry.shape) and live["Status"] != "dead" and not self._watch.until_idle():
            message = f"its previous run is still going after {self._options.timeout}, and a new version would kill it"
            return Ending("timed_out", problems=(Problem("timed-out", message, "The next deploy tries again."),))
        intent = self._record(self._intent(entry, live))
        try:
            self._claim(finding)
        except Failure:
            self._record(recovery.never_sent(intent))
            raise
        return self._see_through(self._record(self._register(intent, job)))

    def _intent(self, entry: Entry, live: JobData | None) -> Entry:
        previous = self._survey.entry(self._target)
        entry = replace(entry, state="submitting", previous=previous, began=int(time.time()), live={})
        if live:
            return replace(entry, version=live["Version"], index=live["JobModifyIndex"])
        last_change = self._cluster.last_job_change(self._address) if specs.is_one_shot(entry.shape) else 0
        return replace(entry, version=-1, index=0, last_job_change=last_change)

    def _register(self, intent: Entry, job: JobData) -> Entry:
        source = payload.stored_source(self._rendering, intent.commit, intent.attempt)
        self._ledger.before_write()
        try:
            override = self._options.policy_override
            self._cluster.register(
                self._address, payload.with_tokens(job), intent.index, source, policy_override=override
            )
        except ClusterError as error:
            if error.is_refusal:
                self._record(recovery.never_sent(intent))
                if "Enforcing job modify index" in error.problems[0].message:
                    raise _Overtaken from None
                raise
            settled = recovery.settle(self._cluster, intent, ())
            if settled.state == "watching" and settled.attempt == intent.attempt:
                return settled
            raise  # it may yet arrive, so the intent stays for the next run to settle
        live = self._cluster.job(self._address)
        if live and live["JobModifyIndex"] != intent.index:  # otherwise Nomad saw no change, and made no version
            live = recovery.version_after(self._cluster, intent, live)
        return recovery.landed(intent, live) if live else replace(intent, state="watching", previous=None, version=0)

    def _launch(self, entry: Entry) -> Entry:
        for tries_left in reversed(range(_TRIES)):
            entry = self._record(replace(entry, state="launching", launches=self._cluster.launches(self._address)))
            try:
                evaluation = self._cluster.launch(self._address)
                child = self._cluster.evaluation(self._address, evaluation).get("JobID", "")
                return self._record(replace(entry, state="watching", must_launch=False, child=child))
            except ClusterError as error:
                if error.is_refusal:
                    self._record(replace(entry, state="failed", must_launch=False))
                    raise
                entry = self._record(recovery.settle(self._cluster, entry, ()))
                if not entry.must_launch:
                    break
                if not tries_left:
                    raise
        return entry

    def _see_through(self, entry: Entry, *, promote: bool = False) -> Ending:
        if entry.must_launch:
            entry = self._launch(entry)
        version, created = entry.version, entry.created
        if entry.child:
            self._watch.address, version, created = self._address._replace(id=entry.child), 0, 0
        # A new job may be what replaces one that is about to be stopped, so it is watched whatever `detach` says.
        if self._options.detach and not promote and (entry.was_healthy or not self._survey.has_orphans):
            outcome = Outcome("deployed", "not watched")
        else:
            outcome = self._watch.until_settled(version, created, promote=promote or self._options.promote)
        if outcome.state == "unknown" and not (entry.child or specs.is_one_shot(entry.shape)):
            outcome = replace(outcome, state="failed")
        if outcome.state in ("failed", "timed_out") and (log := self._watch.task_log(version)):
            self._context.progress.task_log(self._report.name, log[0], list(map(self._rendering.scrubber(), log[1])))
        if outcome.state == "timed_out":
            self._record(replace(entry, state="watching"))
        else:
            is_healthy = entry.was_healthy or outcome.state == "deployed"
            self._record(replace(entry, state=outcome.state, was_healthy=is_healthy, is_forced=False, attempt=""))
        return self._ending(outcome, entry)

    def _ending(self, outcome: Outcome, entry: Entry) -> Ending:
        match outcome.state:
            case "deployed":
                return Ending("deployed", f"version {entry.version}, {outcome.detail}")
            case "awaiting_promotion":
                hint = "Promote them with `nomad-ci promote` and its name. Set `promote = true` to do so every time."
                problem = warning("awaiting-promotion", "its canaries are healthy and await promotion", hint)
                return Ending("awaiting_promotion", f"version {entry.version}, {outcome.detail}", (problem,))
            case "timed_out":
                hint = "Nomad carries on, and the next deploy resumes the watch. To wait longer, raise `timeout`."
                return Ending("timed_out", problems=(Problem("timed-out", outcome.detail, hint),))
            case "unknown":
                return Ending("held", problems=(decide.held_after_failure(replace(entry, state="unknown")),))
        hint = "Fix it and deploy again, or try it again as it is with `nomad-ci deploy --retry`."
        return Ending(
            "failed", problems=(Problem("rollout-failed", f"version {entry.version} failed: {outcome.detail}", hint),)
        )

    def _promote(self) -> Ending:
        entry = self._survey.entry(self._target)
        if rival := ownership.read_claim(self._cluster, self._address).rival_of(self._ledger.owner):
            raise Failure(ownership.owned_elsewhere(rival))
        if not entry or entry.state not in ("watching", "awaiting_promotion"):
            problem = warning("awaiting-promotion", "no rollout of ours awaits promotion", "See `nomad-ci status`.")
            return Ending("unchanged", problems=(problem,))
        return self._see_through(entry, promote=True)
