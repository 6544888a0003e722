"""`action`: from a GitHub event to a command, and from its report to a comment, a summary and outputs."""

import json
import os
import re
from dataclasses import dataclass, replace
from functools import cached_property

from nomad_ci import results
from nomad_ci.commands import deploying, diff, inputs, operations, selection, validate
from nomad_ci.commands.options import ClusterOptions
from nomad_ci.commands.session import Session
from nomad_ci.deploy.reviewed import Review
from nomad_ci.git.tree import LOCK_FILE
from nomad_ci.github import links, oidc, ownership, runner
from nomad_ci.github.connection import Connection
from nomad_ci.github.event import Event, read_event
from nomad_ci.github.publish import Publisher
from nomad_ci.github.reviews import PullRequestPlans
from nomad_ci.lock import diff as lock_diff
from nomad_ci.lock.model import Lock
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.lock.writing import write_lock
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.problems import Failure, Problem, exit_code, failure, suggestion, warning
from nomad_ci.report import json_output, markdown
from nomad_ci.results import JobReport, Report, ReportKind

_COMMANDS: dict[str, ReportKind] = {
    "plan": "plan",
    "deploy": "deploy",
    "promote": "deploy",
    "status": "status",
    "diff": "diff",
    "validate": "validate",
    "lock": "lock",
    "history": "history",
    "rollback": "rollback",
    "reject": "reject",
    "pause": "pause",
    "resume": "resume",
}
_OPERATIONS = ("history", "rollback", "reject", "pause", "resume")
_CHANGING_THE_CLUSTER = ("deploy", "promote", "rollback", "reject", "pause", "resume")
_NO_TOKEN_NOTE = "The cluster has ACLs on, so a plan that asks it needs a planning token."


@dataclass(frozen=True)
class Options:
    """None: the Action's inputs come in the environment."""


def run(_: Options) -> Report:
    try:
        event = read_event(os.environ)
        command = _command(event)
        if command and not event.field("deleted"):
            report = links.with_run(_Run(event).perform(command), event)
        else:
            note = "Nothing to do: only the default branch deploys, unless `command` says so."
            report = Report("action", notes=(note,))
    except Failure as error:
        report = Report("error", general=error.problems)
    return _handed_to_runner(report)


def _command(event: Event) -> str | None:
    command = runner.text_input("command") or event.default_command()
    if command and command not in _COMMANDS:
        hint = f"{suggestion(command, _COMMANDS)}Use one of: {', '.join(_COMMANDS)}."
        raise failure("usage", f"`{command}` is not a command", hint)
    return command


def _counts_as_changed(job: JobReport) -> bool:
    if job.standing:
        return job.standing.drift is not None
    return job.is_touched


def _handed_to_runner(report: Report) -> Report:
    changed = [job for job in report.jobs if _counts_as_changed(job)]
    jobs = [job for job in changed if not job.is_resource]
    touched = [job.id for job in jobs if not job.backlog] or [job.id for job in jobs]
    try:
        outputs = {"changed": json.dumps(bool(changed)), "jobs": json.dumps(list(dict.fromkeys(touched)))}
        runner.set_outputs(outputs | {"report": runner.save_report(json_output.render(report))})
        runner.add_summary(markdown.render(report, runner.SUMMARY_BYTES, more_at="this step's log", in_bytes=True))
    except OSError as error:
        problem = warning(
            "github", f"the outputs or summary could not be written: {error.strerror}", "Check the runner's disk."
        )
        report = replace(report, general=(*report.general, problem))
    runner.annotate(report.problems)
    return report


def _read_inputs(event: Event) -> ClusterOptions:
    parallel = runner.text_input("max-parallel") or "10"
    if not re.fullmatch(r"[1-9][0-9]{0,3}", parallel):
        raise failure("usage", f"the input `max-parallel` is `{parallel}`", "Set it to a whole number from 1 to 9999.")
    return ClusterOptions(
        env=runner.text_input("env") or None,
        jobs=_named_jobs(),
        var=runner.list_input("vars"),
        drop_var=runner.list_input("drop-vars"),
        force=runner.flag_input("force"),
        retry=runner.flag_input("retry"),
        repair=runner.flag_input("repair"),
        fail_fast=runner.flag_input("fail-fast"),
        adopt=runner.flag_input("adopt"),
        allow_removals=runner.flag_input("allow-removals"),
        allow_rollback=runner.flag_input("allow-rollback"),
        max_parallel=int(parallel),
        strict=runner.flag_input("strict"),
        out=runner.text_input("out") or None,
        plan=runner.text_input("plan") or None,
        to=runner.text_input("to") or None,
        reason=runner.text_input("reason"),
        is_rerun=event.is_rerun,
    )


def _named_jobs() -> list[str]:
    """A line that is a path is one name, whatever spaces it has."""
    names = []
    for line in runner.list_input("jobs"):
        if os.path.exists(line):
            names.append(line)
        else:
            names += re.findall(r"[^\s,]+", line)
    return names


def _enter_working_directory() -> None:
    directory = runner.text_input("working-directory") or "."
    if not os.path.isdir(directory):
        message = f"`working-directory` is `{directory}`, which is not a folder"
        raise failure("usage", message, "Name the checkout's folder.")
    os.chdir(directory)
    os.environ.update(ownership.trusting_git_settings(os.environ))


def _refresh_lock(snapshot: Snapshot) -> Report:
    """Rewrites the lock in the checkout, for a later step to commit. Reports what it was stale for."""
    problems = tuple(snapshot.lock.problems)
    if exit_code(problems):
        return Report("lock", general=problems)
    stale = diff.changed_rows(snapshot.written_lock or Lock(), snapshot.lock)
    note = f"Wrote {LOCK_FILE}." if write_lock(snapshot) else f"Up to date: {LOCK_FILE}."
    return Report("lock", stale, problems, notes=(note,))


class _Run:
    """One run of the Action, for one event."""

    def __init__(self, event: Event) -> None:
        self._event, self._token = event, runner.text_input("github-token")
        self._github = Connection(event.environ)
        self._publisher = Publisher(event, self._github, self._token)
        self._commit = event.environ.get("GITHUB_SHA")

    @cached_property
    def _options(self) -> ClusterOptions:
        return _read_inputs(self._event)

    def perform(self, command: str) -> Report:
        try:
            _enter_working_directory()
            return self._perform(command)
        except Failure as error:
            return self._failed(command, *error.problems)
        except OSError as error:
            hint = "Check that path, and the disk's space and permissions, then run again."
            path = os.path.relpath(os.fsdecode(error.filename)) if error.filename else None
            return self._failed(command, Problem("io", error.strerror or str(error), hint, path))
        except Exception:
            _handed_to_runner(self._failed(command, Problem("bug", "nomad-ci hit a bug", "The step's log says where.")))
            raise

    def _failed(self, command: str, *problems: Problem) -> Report:
        """An earlier comment must not go on looking current."""
        env = runner.text_input("env") or None
        report = Report(_COMMANDS[command], general=problems, env=env, commit=self._commit)
        return self._publisher.publish(report) if env else self._publisher.publish_to_others(report)

    def _perform(self, command: str) -> Report:
        event = self._event
        with Workspace() as workspace:
            # For every command: in a sparse checkout, any that reads a file may have to fetch it.
            workspace.repository.env |= event.fetch_credentials(workspace.repository, self._token)
            self._publisher.repository = workspace.repository
            if command in _CHANGING_THE_CLUSTER:
                event.require_merged(command, workspace.repository)
            if command == "lock":
                return _refresh_lock(workspace.working_copy())
            head_commit, base_commit = event.commits(workspace.repository)
            self._commit = head_commit
            head = workspace.at(head_commit)
            if command == "validate":
                return validate.validate(
                    head, validate.Options(env=self._options.env, jobs=self._options.jobs, var=self._options.var)
                )
            if command == "diff":
                if not base_commit:
                    raise failure(
                        "usage", f"this `{event.name}` event has no base commit to compare with", "Use `command: plan`."
                    )
                return diff.compare(workspace.earlier(base_commit, head), head, self._options.env)
            if command in _OPERATIONS:
                return self._publisher.publish(
                    operations.perform(command, workspace, head, self._cluster(), self._options)
                )
            session = Session(workspace, head, base_commit, self._options)
            if command == "plan":
                return self._plan(session, head)
            if command == "status":
                return session.status(self._cluster(), checks=True)
            if command == "promote":
                report = deploying.promote(session, self._cluster())
            else:
                report = deploying.deploy(session, self._cluster(), self._review(head))
            is_whole = not self._options.jobs
            return self._publisher.publish_deploy(self._linked(report, session), workspace, head, is_whole=is_whole)

    def _linked(self, report: Report, session: Session) -> Report:
        return links.with_causes(report, self._event, session.head, session.base)

    def _review(self, head: Snapshot) -> Review | None:
        """A merge is held against the plans on its pull requests. Any other deploy is, only if that is required."""
        is_required = runner.flag_input("require-reviewed-plan")
        if not is_required and (self._event.name != "push" or not self._token):
            return None
        env = selection.one_environment(head.config, self._options.env)
        plans = PullRequestPlans(
            head.tree.repository, head.tree.commit or "", env, lambda commit: self._publisher.saved_plan(commit, env)
        )
        return Review(plans.since, is_binding=is_required)

    def _cluster(self) -> Cluster:
        if not os.environ.get("NOMAD_ADDR", "").strip():
            raise failure("usage", "NOMAD_ADDR is not set", "Set it in the `env` of the step, job or workflow.")
        if not (method := runner.text_input("auth-method")):
            return inputs.open_cluster()
        jwt = oidc.identity_token(self._github, runner.text_input("auth-audience") or "nomad-ci")
        runner.mask(jwt)
        token = inputs.open_cluster({**os.environ, "NOMAD_TOKEN": ""}).log_in(method, jwt)
        runner.mask(token)
        return inputs.open_cluster({**os.environ, "NOMAD_TOKEN": token})

    def _plan(self, session: Session, head: Snapshot) -> Report:
        extra = _caused_staleness(session.base, head) if runner.flag_input("require-fresh-lock") else []
        try:
            reports = self._plans(session)
        except ClusterError as error:  # the diffs are still worth having
            if not session.base:
                raise
            reports, extra = session.plans(None), [*extra, *error.problems]
        reports = [self._linked(_with_errors(report, extra), session) for report in reports]
        report = results.combine([self._publisher.publish(report) for report in reports])
        if not self._options.env and session.base and session.base.config.envs != head.config.envs:
            note = "The config no longer has this environment. Its jobs are left as they are."
            self._publisher.publish_to_others(Report("plan", notes=(note,), commit=report.commit), head.config.envs)
        return report

    def _plans(self, session: Session) -> list[Report]:
        """A pull request need not have a token. Only the cluster can say whether it takes one."""
        if self._event.is_untrusted or not os.environ.get("NOMAD_ADDR", "").strip():
            return session.plans(None)
        has_token = bool(os.environ.get("NOMAD_TOKEN", "").strip() or runner.text_input("auth-method"))
        if has_token or not self._event.is_unmerged or not session.base:
            return session.plans(self._cluster())
        try:
            reports = session.plans(self._cluster())
        except ClusterError as error:
            if error.problem.code != "forbidden":
                raise
        else:
            if not any(problem.code == "forbidden" for report in reports for problem in report.problems):
                return reports
        return [replace(report, notes=(*report.notes, _NO_TOKEN_NOTE)) for report in session.plans(None)]


def _with_errors(report: Report, errors: list[Problem]) -> Report:
    """Each error takes the place of a warning about the same thing."""
    codes = {problem.code for problem in errors}
    return replace(report, general=(*errors, *(problem for problem in report.general if problem.code not in codes)))


def _caused_staleness(base: Snapshot | None, head: Snapshot) -> list[Problem]:
    """A lock that a bot left stale on the base branch is not this pull request's fault."""
    if base and base.is_stale and head.is_stale:
        touched = lock_diff.changed_places(base.lock, head.lock)
        if head.written_lock is not None:  # otherwise it is stale for everything
            touched &= lock_diff.changed_places(head.written_lock, head.lock)
        if not touched:
            return []
    return head.staleness("error")
