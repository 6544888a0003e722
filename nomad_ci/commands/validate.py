"""`validate`, and its pre-commit hook."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nomad_ci import order
from nomad_ci.commands import inputs, resource_selection, selection
from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.hints import Commands
from nomad_ci.lock.model import Job, Resource
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.binary import Binary
from nomad_ci.problems import Failure, Problem, count_of, exit_code, suggestion
from nomad_ci.render import validation
from nomad_ci.render.renders import Render
from nomad_ci.render.runtime import Runtime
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
    runtime = inputs.runtime(inputs.overrides(head, envs, options.var), None)
    resources = _chosen_resources(head, envs, options.jobs)
    names = [name for name in options.jobs if not resource_selection.named(head, envs, name)]
    jobs = _chosen(head, [job for job in head.lock.jobs if job.env in envs], names) if names or not options.jobs else []
    rows, notes = [], []
    if jobs:
        binary = Binary()
        binary.require()
        rows = order.side_by_side(lambda job: _check(head, job, runtime, binary), jobs)
        notes.append(f"{count_of(sum(not row.problems for row in rows), 'job')} valid.")
    if resources:  # the lock has checked them
        notes.append(f"{count_of(len(resources), 'resource')} valid.")
    notes.append(_not_checked(options.env) if notes else "No job to validate. `nomad-ci list` shows what jobs read.")
    report = Report(
        "validate",
        (*rows, *map(resource_selection.resource_report, resources)),
        tuple(head.lock.problems),
        env=options.env,
    )
    if exit_code(report.problems):
        return report
    return replace(report, notes=tuple(notes))


def _chosen_resources(head: Snapshot, envs: list[str], names: Sequence[str]) -> list[Resource]:
    resources = [resource for resource in head.lock.resources if resource.env in envs]
    paths = [selection.from_root(head, name) for name in names]
    if not names or CONFIG_FILE in paths:
        return resources
    named = [resource for name in names for resource in resource_selection.named(head, envs, name)]
    return [resource for resource in resources if resource in named or any(map(resource.is_made_from, paths))]


def _not_checked(env: str | None) -> str:
    command = Commands(env).line("plan")
    return (
        f"Only {command}, with a cluster, can check placement, namespaces, node pools, volumes, and a server's own "
        "rules, such as those for Connect and Vault. Driver settings are checked only when a task starts."
    )


def _check(head: Snapshot, job: Job, runtime: Runtime, binary: Binary) -> JobReport:
    try:
        problems = validation.validate(Render(make_target(head, job, runtime, None), binary))
    except Failure as error:
        problems = list(error.problems)
    return selection.job_report(job).with_problems(*problems)


def _chosen(head: Snapshot, jobs: list[Job], names: Sequence[str]) -> list[Job]:
    """A name is a job's ID, or any path: the hook passes every staged file."""
    paths = {selection.from_root(head, name): name for name in names}
    ids = {name for job in head.lock.everything for name in (job.id, job.key)}
    for path, name in paths.items():
        if ids.isdisjoint((name, path)) and not os.path.lexists(os.path.join(head.tree.repository.root, path)):
            hint = f"{suggestion(name, ids)}See `nomad-ci list`."
            causes = dict.fromkeys(problem for job in head.lock.unreadable if not job.job for problem in job.problems)
            raise Failure(*causes, Problem("usage", f"`{name}` is neither a job nor a file", hint))
    if not names or CONFIG_FILE in paths:
        return jobs
    folders = [path for path in paths if path not in head.tree.entries]
    return [
        job
        for job in jobs
        if job.id in names
        or job.key in paths
        or not paths.keys().isdisjoint(job.paths)
        or any(map(job.is_made_from, folders))
    ]
