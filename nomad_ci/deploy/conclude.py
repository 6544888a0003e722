"""The end of an attempt: watching a job that Nomad has, and recording how it went."""

import contextlib
from dataclasses import replace
from typing import Literal

from nomad_ci.core.hints import nomad_command
from nomad_ci.core.problems import Problem, warning
from nomad_ci.core.results import FAILURES
from nomad_ci.deploy import submit
from nomad_ci.deploy.context import JobContext
from nomad_ci.ledger import transitions
from nomad_ci.ledger.entry import Entry, Registration
from nomad_ci.nomad.allocation import Culprit
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.cluster import Overtaken
from nomad_ci.nomad.health import Health
from nomad_ci.plan import holding
from nomad_ci.plan.jobs import decide
from nomad_ci.plan.model import Outcome

Promotion = Literal["never", "unless_paused", "always"]


def conclude(
    job: JobContext, entry: Entry, *, watches: bool, promotes: Promotion, is_anothers: bool = False
) -> Outcome:
    """How an attempt ends. With `is_anothers` an earlier commit began it, so its rejection fails no one here."""

    def may_promote() -> bool:
        if promotes == "unless_paused":
            return not job.ledger.holds.load().pause_of(job.address, entry.key)
        return promotes == "always"

    entry = submit.launch(job, entry)
    if entry.has_failed:  # its run was started, and cannot be found
        return Outcome("held", problems=(decide.held_after_failure(entry, job.commands),))
    record = entry.latest
    ours = record.registration or Registration()
    if not watches:
        unwatched = transitions.left_unwatched(entry)
        problems = job.note_in_history(entry, "deployed", unwatched.latest)
        job.record(unwatched)
        return Outcome("deployed", f"version {ours.version}, not watched", tuple(problems))
    if record.child:
        job.watch.address = job.address._replace(id=record.child)
    watched = None if record.child else ours
    was_sent_by_us = entry.attempt is not None and bool(entry.attempt.id)
    health = job.watch.until_settled(watched, promotes=may_promote, counts_earlier_runs=not was_sent_by_us)
    is_a_run = bool(record.child) or record.is_one_shot
    if health.state == "unknown" and not is_a_run:
        health = replace(health, state="failed")
    if health.culprit:
        _show_task_log(job, health.culprit)
    after, outcome = _ending(job, entry, health, ours.version)
    # The history first: if the run dies in between, the next one notes the same attempt again, which does no harm.
    cause = health.explanation if outcome.result in FAILURES else ""
    problems = job.note_in_history(entry, outcome.result, cause=cause)
    with contextlib.suppress(Overtaken):  # by a rollback, whose entry it now is
        job.record(after)
    if health.was_failed_by_hand and is_anothers:
        outcome = Outcome("held", problems=(decide.held_after_failure(after, job.commands),))
    pause = job.ledger.holds.current.pause_of(job.address, entry.key)
    if health.state == "awaiting_promotion" and promotes == "unless_paused" and pause:
        outcome = Outcome("held", outcome.detail, (holding.paused(pause, job.commands),))
    return outcome.with_problems(*problems)


def _show_task_log(job: JobContext, culprit: Culprit) -> None:
    with contextlib.suppress(ClusterError):  # a token without read-logs still gets the events
        lines = job.watch.task_log(culprit)
        if lines is None:
            command = nomad_command(job.address, "alloc logs", "-stderr", culprit.allocation.id, culprit.task)
            why = "the job fetches secrets that nomad-ci cannot see"
            job.progress.announce(f"{job.address.name}: its log is not shown, since {why}. Read it with {command}.")
        elif lines:
            job.progress.task_log(job.address.name, culprit.task, lines)


def _ending(job: JobContext, entry: Entry, health: Health, version: int) -> tuple[Entry, Outcome]:
    match health.state:
        case "healthy" | "succeeded" | "registered":
            return transitions.succeeded(entry), Outcome("deployed", f"version {version}, {health.summary}")
        case "awaiting_promotion":
            promote, reject = job.commands.line("promote"), job.commands.line("reject")
            hint = f"Promote them with {promote}, or go back with {reject}. Set `promote = true` to promote every time."
            problem = warning("awaiting-promotion", "its canaries are healthy and await promotion", hint)
            outcome = Outcome("awaiting_promotion", f"version {version}, {health.summary}", (problem,))
            return transitions.canaries_ready(entry), outcome
        case "in_progress" | "degraded" | "broken":
            message = f"still not done after {job.options.timeout}: {health.explanation}"
            hint = "Nomad carries on, and the next deploy resumes the watch. To wait longer, raise `timeout`."
            problem = Problem("timed-out", message, hint + decide.rollback_hint(entry, job.commands))
            return transitions.timed_out(entry), Outcome("timed_out", problems=(problem,))
        case "unknown":
            lost = transitions.lost_track(entry)
            return lost, Outcome("held", problems=(decide.held_after_failure(lost, job.commands),))
        case "failed":
            is_kept = job.rendered is not None and job.rendered.target.is_kept_at_its_commit
            retry = job.commands.line("deploy", "--retry", *(["--vars-only"] if is_kept else []))
            hint = f"Fix it and deploy again, or try it again as it is with {retry}."
            if entry.latest.origin_index:
                history, rollback = job.commands.line("history"), job.commands.line("rollback", "--to", "COMMIT")
                hint = f"Pick another version from {history}, and run {rollback} with its commit."
            problem = Problem(
                "rollout-failed",
                f"version {version} failed: {health.explanation}",
                hint + decide.rollback_hint(entry, job.commands),
            )
            return transitions.failed(entry), Outcome("failed", problems=(problem,))
