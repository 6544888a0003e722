"""`rollback` and `reject`: taking jobs back to a healthy version, and holding them there."""

import dataclasses
import functools
import secrets
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from nomad_ci import order
from nomad_ci.deploy import payload, submit
from nomad_ci.deploy.conclude import conclude
from nomad_ci.deploy.context import Context, JobContext
from nomad_ci.deploy.progress import Progress
from nomad_ci.deploy.receipt import Receipt
from nomad_ci.deploy.way_back import Destination, WayBack
from nomad_ci.hints import nomad_command
from nomad_ci.ledger import claims, digests, transitions
from nomad_ci.ledger.entry import Attempt, Entry, Record
from nomad_ci.ledger.holds import HoldList, Pin, inputs_digest
from nomad_ci.ledger.lease import Lease
from nomad_ci.ledger.store import Ledger
from nomad_ci.nomad import edits, evidence
from nomad_ci.nomad.job import STAMP, JobData, NomadJob
from nomad_ci.nomad.rollout import Deployment, newest
from nomad_ci.plan import drift, holding, recovery
from nomad_ci.plan.request import Request
from nomad_ci.plan.subjects import Subject
from nomad_ci.problems import Failure, Problem, failure, warning
from nomad_ci.render.renders import Render
from nomad_ci.results import JobReport, Outcome, Report
from nomad_ci.review import live_edits, rows


@dataclass(frozen=True)
class _Course:
    """What is to become of one job. Without a destination it only gets its hold, or already has it."""

    subject: Subject
    entry: Entry
    destination: Destination | None


class Rollback:
    """One run of `rollback`, or with `rejects` of `reject`."""

    def __init__(self, request: Request, ledger: Ledger, progress: Progress, *, rejects: bool, to: str | None) -> None:
        self._request, self._ledger, self._cluster = request, ledger, ledger.cluster
        self._rejects, self._to = rejects, to
        self._context = Context(ledger, progress, threading.Event(), request.actor)
        self._receipt = Receipt(request, self._context, "reject" if rejects else "rollback")

    def run(self, subjects: Sequence[Subject]) -> Report:
        """Takes a ledger that has been loaded. Nothing is written until every job is known to have a way back."""
        courses = self._courses(subjects)
        lease = Lease(self._ledger, f"a rollback by {self._request.actor.name}", self._context.progress.announce)
        # A deploy that is watching the rollout holds the lease until that ends.
        if self._rejects or lease.is_taken():
            for course in courses:
                self._fail_rollout(course.entry)
        with lease:
            self._ledger.load()
            self._receipt.begin()
            # The destinations stand, or two people who roll back at once would go back two versions.
            courses = [_Course(item.subject, self._entry_of(item.subject), item.destination) for item in courses]
            self._ledger.migrate()
            self._hold(courses)
            order.side_by_side(self._carry_out, courses, len(courses), self._context.halt)
        return self._receipt.report()

    def _courses(self, subjects: Sequence[Subject]) -> list[_Course]:
        courses, problems = [], list[Problem]()
        goes_further = all(map(self._has_finished_going_back, subjects))
        for subject in subjects:
            try:
                courses.append(self._course(subject, goes_further=goes_further))
            except Failure as error:
                problems += self._row(subject).with_problems(*error.problems).problems
        if problems:
            raise Failure(*problems)
        return courses

    def _has_finished_going_back(self, subject: Subject) -> bool:
        """Not if its last rollback was cut short, or failed."""
        entry, pin = self._ledger.entries.get(subject.address), self._ledger.holds.current.pin_of(subject.address)
        if not entry or not pin or not pin.to:
            return True
        return entry.state == "deployed" and entry.latest.origin_index == (pin.to.origin_index or pin.to.index)

    def _course(self, subject: Subject, *, goes_further: bool) -> _Course:
        entry, commands = self._entry_of(subject), subject.commands
        pin = self._ledger.holds.current.pin_of(entry.address)
        if self._rejects and not pin and not self._is_rejectable(entry):
            hint = f"To go back from a rollout that has ended, run {commands.line('rollback')}."
            raise failure("no-rollback", "no rollout of the job is under way or awaits promotion", hint)
        way_back = WayBack(self._request, self._ledger, entry, commands)
        if self._to:
            event = way_back.at(self._to)
        elif pin and pin.to and not goes_further:
            event = pin.to
        elif pin and self._rejects and not entry.is_under_way:
            return _Course(subject, entry, None)
        elif found := way_back.last_healthy():
            event = found
        elif pin or self._rejects:
            return _Course(subject, entry, None)
        else:
            hint = f"Fix it in git instead. {commands.line('history')} shows its attempts."
            raise failure("no-rollback", "the job has no earlier healthy version to go back to", hint)
        return _Course(subject, entry, way_back.destination(event))

    def _entry_of(self, subject: Subject) -> Entry:
        entry = self._ledger.entries.get(subject.address)
        if entry and entry.is_in_doubt:
            entry = recovery.settle(self._cluster, entry, self._ledger.entries.values())
        if not entry or not entry.is_known:
            hint = f"See {subject.commands.for_all_jobs.line('status')}."
            raise failure("no-rollback", "the job has not been deployed to this environment", hint)
        if entry.latest.is_one_shot:
            message = "the job is a one-shot job, and going back would run it again"
            raise failure("no-rollback", message, "Undo what it did with a new job, or with a new commit.")
        claims.refuse_if_anothers(self._cluster, entry.address, self._ledger.owner, subject.commands)
        return entry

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

    def _fail_rollout(self, entry: Entry) -> None:
        rollout = self._rollout_of(entry)
        if rollout and rollout.is_active:
            try:
                self._cluster.fail(entry.address, rollout.id)
            except Failure:
                now = self._rollout_of(entry)
                if now and now.is_active:  # otherwise it ended by itself, or we lost the answer
                    raise

    def _row(self, subject: Subject) -> JobReport:
        return dataclasses.replace(
            rows.for_address(subject.address, *subject.definition, self._request), change="changed"
        )

    def _carry_out(self, course: _Course) -> None:
        subject, entry = course.subject, course.entry
        options = self._request.head.config.options(entry.jobspec, self._request.env, entry.instance)
        render = Render(subject.target, self._request.binary) if subject.target else None
        job = JobContext(self._context, subject.address, options, subject.commands, render)
        outcome = job.outcome_of(lambda: self._go_back(job, course))
        row = dataclasses.replace(self._row(subject), fingerprint=course.entry.latest.fingerprint)
        self._receipt.add(subject.address, row, outcome)

    def _hold(self, courses: Sequence[_Course]) -> None:
        """This comes first, and in one write, so that no deploy undoes a rollback that was cut short."""
        pins = [self._pin_for(course) for course in courses]
        self._ledger.holds.change(lambda holds: functools.reduce(HoldList.with_pin, pins, holds))

    def _pin_for(self, course: _Course) -> Pin:
        entry, to = course.entry, course.destination.event if course.destination else None
        record, old_pin = entry.latest, self._ledger.holds.current.pin_of(entry.address)
        if old_pin and record.origin_index:
            return replace(old_pin, to=to or old_pin.to)
        actor, now = self._request.actor.name, int(time.time())
        pin = Pin(entry.address, actor, now, record.commit, inputs_digest(record), record.spec, to)
        if record.origin_index:  # resumed and not deployed since, so git still has what was last tried
            events = self._ledger.history.of(entry.address, entry)
            tried = next((event for event in events if not event.origin_index), None)
            return replace(pin, commit=tried.commit, inputs="", fingerprint=tried.fingerprint) if tried else pin
        may_be_a_secrets_fault = to is None or to.secrets != record.secrets
        return pin if may_be_a_secrets_fault else replace(pin, fingerprint=record.fingerprint)

    def _go_back(self, job: JobContext, course: _Course) -> Outcome:
        entry, destination = job.record(course.entry), course.destination
        if entry.is_under_way and not holding.is_rolling_back(entry):
            job.note_in_history(entry, "failed")
            entry = job.record(transitions.failed(entry))
        if not destination:
            pin = self._ledger.holds.current.pin_of(entry.address) or self._pin_for(course)
            message = f"it was {holding.describe_pin(pin)}, and stays as it is"
            return Outcome("held", problems=(warning("no-rollback", message, f"See {job.commands.line('history')}."),))
        return submit.again_if_overtaken(
            lambda: self._restore(job, entry, destination, course.subject), "the job kept changing in the cluster"
        )

    def _restore(self, job: JobContext, entry: Entry, destination: Destination, subject: Subject) -> Outcome:
        live = self._cluster.job(job.address)
        data = _as_sent(destination, live, job.options.preserve_meta)
        attempt = Attempt(_record_of(destination, entry, data), secrets.token_hex(6))
        problems = _caveats(destination, entry, data)
        is_there = live is not None and not live.is_stopped and digests.has_same_settings(NomadJob.of(data), live)
        if (
            live
            and is_there
            and evidence.health_now(self._cluster, job.address, live).state not in ("failed", "broken")
        ):
            found = replace(
                attempt.record, registration=digests.registration_of(live, job.options.preserve_meta)
            )  # as after an automatic revert
            entry = job.record(transitions.taken_up(entry, Attempt(found)))
        else:
            if is_there:
                data = edits.stamped(data, attempt.id)
            if live and entry.state == "deployed" and drift.is_drifted(entry, live, job.options):
                edited = live_edits.edited_keys(self._cluster, entry, live, job.options) or {}
                problems += filter(None, [live_edits.overwritten(edited, live, data, None, subject.source)])
            source = payload.stored_source(data, attempt, is_public=destination.is_public)
            entry = submit.register(job, entry, attempt, data, source, live, claims.read(self._cluster, job.address))
        outcome = conclude(job, entry, watches=True, promotes="always")
        detail = f"back to {destination.event.commit[:7] or f'version {destination.event.version}'}"
        return Outcome(
            outcome.result, ", ".join(filter(None, [detail, outcome.detail])), (*outcome.problems, *problems)
        )


def _record_of(destination: Destination, entry: Entry, sent: JobData) -> Record:
    """It has no spec, so the next deploy compares with the live job. No trigger fires, its own or another job's."""
    event, last = destination.event, entry.latest
    has_present_secrets = destination.is_from_git or event.secrets == last.secrets
    has_its_counts = NomadJob.of(sent).counts == NomadJob.of(destination.job).counts
    is_as_git_had_it = has_present_secrets and has_its_counts and not destination.is_from_git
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


def _as_sent(destination: Destination, live: NomadJob | None, kept_meta: Sequence[str]) -> JobData:
    if not live:
        return destination.job
    job = edits.with_counts(edits.unstamped(destination.job), live.counts)
    job = edits.with_meta_of(job, live.meta, kept_meta)
    return edits.stamped(job, live.meta[STAMP]) if STAMP in live.meta else job


def _caveats(destination: Destination, entry: Entry, sent: JobData) -> list[Problem]:
    problems = []
    event, last = destination.event, entry.latest
    if destination.is_from_git:
        message = f"Nomad no longer had version {event.version}, so it was made again from git, with this run's secrets"
        problems.append(warning("no-rollback", message, "Its files and public variables are the same."))
    elif event.secrets != last.secrets or (last.supplied and not last.secrets):
        certainty = "brings back" if event.secrets and last.secrets else "may bring back"
        hint = "If that one has been revoked, revert in git instead, which deploys the present one."
        problems.append(warning("older-secret", f"this {certainty} an older value of a secret", hint))
    before, now = NomadJob.of(destination.job).counts, NomadJob.of(sent).counts
    for name in (name for name in now if now[name] != before[name]):
        message = f"group `{name}` keeps its live count of {now[name]}; that version had {before[name]}"
        scale = nomad_command(entry.address, "job scale", entry.id, name, str(before[name]))
        problems.append(warning("drift", message, f"To change it, run {scale}."))
    return problems
