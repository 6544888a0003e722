"""`validate`, and its pre-commit hook."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from nomad_ci import order
from nomad_ci.commands import inputs, selection
from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.lock.model import Job
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.binary import Binary
from nomad_ci.problems import Failure, count_of, exit_code, failure, suggestion
from nomad_ci.render import validation
from nomad_ci.render.rendering import Rendering
from nomad_ci.render.target import make_target
from nomad_ci.results import JobReport, Report


@dataclass(frozen=True, kw_only=True)
class Options:
    env: str | None
    jobs: Sequence[str]
    var: Sequence[str]


def run(options: Options) -> Report:
    with Workspace() as workspace:
        return validate(workspace.working_copy(), options)


def validate(head: Snapshot, options: Options) -> Report:
    envs = selection.environments(head.config, options.env)
    runtime = inputs.runtime(inputs.var_flags(head, envs, options.var), None)
    jobs = _chosen(head, [job for job in head.lock.jobs if job.env in envs], options.jobs)
    binary = Binary() if jobs else None

    def check(job: Job) -> JobReport:
        assert binary
        try:
            problems = validation.validate(Rendering(make_target(head, job, runtime, None), binary))
        except Failure as error:
            problems = list(error.problems)
        return selection.job_report(job).with_problems(*problems)

    reports = order.side_by_side(check, jobs)
    valid = sum(not report.problems for report in reports)
    is_clean = not exit_code([*head.lock.problems, *(problem for report in reports for problem in report.problems)])
    note = f"{count_of(valid, 'job')} valid." if jobs else "No job to validate. `nomad-ci list` shows what jobs read."
    notes = (note,) if is_clean else ()
    return Report("validate", tuple(reports), tuple(head.lock.problems), notes, options.env)


def _chosen(head: Snapshot, jobs: list[Job], names: Sequence[str]) -> list[Job]:
    """A name is a job's ID, or any path: the hook passes every staged file."""
    paths = {selection.from_root(head, name): name for name in names}
    ids = {job.id for job in head.lock.everything}
    for path, name in paths.items():
        if name not in ids and not os.path.lexists(os.path.join(head.tree.repository.root, path)):
            raise failure(
                "usage", f"`{name}` is neither a job nor a file", f"{suggestion(name, ids)}See `nomad-ci list`."
            )
    if not names or CONFIG_FILE in paths:
        return jobs
    folders = [path for path in paths if path not in head.tree.entries]
    return [
        job
        for job in jobs
        if job.id in names or not paths.keys().isdisjoint(job.paths) or any(map(job.is_made_from, folders))
    ]
