"""`action`: from a GitHub event to a command, and from its report to a comment, a summary and outputs."""

import functools
import json
import os
import re
from dataclasses import replace
from typing import Any

from nomad_ci.commands import deploy, diff, names, notify, operations, plan, runs, validate
from nomad_ci.core import results
from nomad_ci.core.options import CHANGING_THE_CLUSTER, Options, Spelling, spellings
from nomad_ci.core.problems import Failure, Problem, exit_code, failure, suggestion, warning
from nomad_ci.core.results import JobReport, Report, ReportKind
from nomad_ci.git.tree import LOCK_FILE
from nomad_ci.github import links, oidc, ownership, runner
from nomad_ci.github.connection import Connection
from nomad_ci.github.event import Event, read_event
from nomad_ci.github.publish import Publisher
from nomad_ci.github.reviews import PullRequestPlans
from nomad_ci.lock import diff as lock_diff
from nomad_ci.lock.model import Lock
from nomad_ci.lock.snapshot import Snapshot, Workspace, write_lock
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.plan.review import Review
from nomad_ci.report import json_output, markdown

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
_NO_TOKEN_NOTE = "The cluster has ACLs on, so a plan that asks it needs a planning token."


def run(_: Options) -> Report:
    """The Action's inputs come in the environment, and not as options."""
    try:
        event = read_event(os.environ)
        command = _command(event)
        if command and not event.field("deleted"):
            step, env = _Step(event, command), runner.text_input("env") or None
            report = notify.announcing(command, env, lambda: links.with_run(step.perform(), event))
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


def _read_options(command: str, event: Event) -> Options:
    """The inputs that a command takes. A workflow that is run by hand may pass the same ones to every command."""
    given = {}
    for option in spellings():
        if option.input:
            value = _read_input(option.input, option)
            if command in option.help:
                given[option.name] = value
    # A push brings a commit, and a pull request's plan is of that push. Any other run that has values is about those.
    if given.get("var") and not runner.text_input("vars-only"):
        given["vars_only"] = "vars_only" in given and event.name != "push" and not event.is_unmerged
    env = runner.text_input("env") or None
    return Options(command=command, env=env, is_rerun=event.is_rerun, check=command == "status", **given)


def _read_input(name: str, option: Spelling) -> Any:
    if option.name in ("jobs", "except_"):
        return tuple(_named_jobs(name))
    if isinstance(option.default, bool):
        return runner.flag_input(name)
    if isinstance(option.default, tuple):
        return tuple(runner.list_input(name))
    text = runner.text_input(name)
    if not text:
        return option.default
    if not isinstance(option.default, int):
        return text
    if not re.fullmatch(r"[1-9][0-9]{0,3}", text):
        raise failure("usage", f"the input `{name}` is `{text}`", "Set it to a whole number from 1 to 9999.")
    return int(text)


def _named_jobs(name: str) -> list[str]:
    """A line that is a path is one name, whatever spaces it has."""
    jobs = []
    for line in runner.list_input(name):
        if os.path.exists(line):
            jobs.append(line)
        else:
            jobs += re.findall(r"[^\s,]+", line)
    return jobs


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


class _Step:
    """The Action as one step of a workflow: one command, for one event."""

    def __init__(self, event: Event, command: str) -> None:
        self._event, self._command, self._token = event, command, runner.text_input("github-token")
        self._github = Connection(event.environ)
        self._publisher = Publisher(event, self._github, self._token)
        self._commit = event.environ.get("GITHUB_SHA")

    def perform(self) -> Report:
        try:
            _enter_working_directory()
            with Workspace() as workspace:
                return self._perform(workspace)
        except Failure as error:
            return self._failed(*error.problems)
        except OSError as error:
            hint = "Check that path, and the disk's space and permissions, then run again."
            path = os.path.relpath(os.fsdecode(error.filename)) if error.filename else None
            return self._failed(Problem("io", error.strerror or str(error), hint, path))
        except Exception:
            _handed_to_runner(self._failed(Problem("bug", "nomad-ci hit a bug", "The step's log says where.")))
            raise

    def _failed(self, *problems: Problem) -> Report:
        """An earlier comment must not go on looking current."""
        env = runner.text_input("env") or None
        report = Report(_COMMANDS[self._command], general=problems, env=env, commit=self._commit)
        return self._publisher.publish(report) if env else self._publisher.publish_to_others(report)

    def _perform(self, workspace: Workspace) -> Report:
        event, command, repository = self._event, self._command, workspace.repository
        # For every command: in a sparse checkout, any that reads a file may have to fetch it.
        repository.env |= event.fetch_credentials(repository, self._token)
        self._publisher.repository = repository
        if command in CHANGING_THE_CLUSTER:
            event.require_merged(command, repository)
        if command == "lock":
            return _refresh_lock(workspace.working_copy())
        self._commit, base_commit = event.commits(repository)
        head = workspace.at(self._commit)
        options = replace(_read_options(command, event), base=base_commit)
        match command:
            case "validate":
                return validate.validate(head, options)
            case "diff":
                if not base_commit:
                    message = f"this `{event.name}` event has no base commit to compare with"
                    raise failure("usage", message, "Use `command: plan`.")
                return diff.compare(workspace.earlier(base_commit, head), head, options.env)
            case "plan":
                return self._plan(workspace, head, options)
            case "deploy" | "promote":
                return self._deploy(workspace, head, options)
            case "status":
                return operations.status(workspace, head, options, self._cluster())
        return self._publisher.publish(operations.OPERATIONS[command](workspace, head, options, self._cluster()))

    def _deploy(self, workspace: Workspace, head: Snapshot, options: Options) -> Report:
        if options.command == "promote":
            report = operations.promote(workspace, head, options, self._cluster())
        else:
            report = deploy.deploy(workspace, head, options, self._cluster(), self._review(head, options))
        base = workspace.earlier(options.base, head) if options.base else None
        report = links.with_causes(report, self._event, head, base)
        return self._publisher.publish_deploy(report, workspace, head, is_whole=not (options.jobs or options.vars_only))

    def _review(self, head: Snapshot, options: Options) -> Review | None:
        """A merge is held against the plans on its pull requests. Any other deploy is, only if that is required."""
        is_required = runner.flag_input("require-reviewed-plan")
        if not is_required and (self._event.name != "push" or not self._token):
            return None
        env = names.one_environment(head.config, options.env)
        plans = PullRequestPlans(
            head.tree.repository, head.tree.commit or "", env, lambda commit: self._publisher.saved_plan(commit, env)
        )
        return Review(plans.since, is_binding=is_required)

    def _cluster(self) -> Cluster:
        if not os.environ.get("NOMAD_ADDR", "").strip():
            raise failure("usage", "NOMAD_ADDR is not set", "Set it in the `env` of the step, job or workflow.")
        if not (method := runner.text_input("auth-method")):
            return runs.open_cluster()
        jwt = oidc.identity_token(self._github, runner.text_input("auth-audience") or "nomad-ci")
        runner.mask(jwt)
        token = runs.open_cluster({**os.environ, "NOMAD_TOKEN": ""}).log_in(method, jwt)
        runner.mask(token)
        return runs.open_cluster({**os.environ, "NOMAD_TOKEN": token})

    def _plan(self, workspace: Workspace, head: Snapshot, options: Options) -> Report:
        base = workspace.earlier(options.base, head) if options.base else None
        extra = _caused_staleness(base, head) if runner.flag_input("require-fresh-lock") else []
        try:
            reports = self._plans(workspace, head, options)
        except ClusterError as error:  # the diffs are still worth having
            if not base or options.from_ or options.vars_only:
                raise
            reports, extra = plan.plans(workspace, head, options, None), [*extra, *error.problems]
        reports = [links.with_causes(_with_errors(report, extra), self._event, head, base) for report in reports]
        report = results.combine([self._publisher.publish(report) for report in reports])
        if not options.env and base and base.config.envs != head.config.envs:
            note = "The config no longer has this environment. Its jobs are left as they are."
            self._publisher.publish_to_others(Report("plan", notes=(note,), commit=report.commit), head.config.envs)
        return report

    def _plans(self, workspace: Workspace, head: Snapshot, options: Options) -> list[Report]:
        """A pull request need not have a token. Only the cluster can say whether it takes one."""
        plans_with = functools.partial(plan.plans, workspace, head, options)
        if self._event.is_untrusted or not os.environ.get("NOMAD_ADDR", "").strip():
            return plans_with(None)
        has_token = bool(os.environ.get("NOMAD_TOKEN", "").strip() or runner.text_input("auth-method"))
        if has_token or not self._event.is_unmerged or not options.base:
            return plans_with(self._cluster())
        try:
            reports = plans_with(self._cluster())
        except ClusterError as error:
            if error.problem.code != "forbidden":
                raise
        else:
            if not any(problem.code == "forbidden" for report in reports for problem in report.problems):
                return reports
        return [replace(report, notes=(*report.notes, _NO_TOKEN_NOTE)) for report in plans_with(None)]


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
