"""`validate`, and its pre-commit hook."""

import os
from collections.abc import Sequence
from dataclasses import replace

from nomad_ci.checks.checker import Checker
from nomad_ci.commands import names, values
from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.core import order
from nomad_ci.core.hints import Commands
from nomad_ci.core.options import Options
from nomad_ci.core.problems import Failure, Problem, count_of, exit_code, suggestion
from nomad_ci.core.results import JobReport, Report
from nomad_ci.lock import consistency
from nomad_ci.lock.model import Job, Resource, Unreadable
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.binary import Binary
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.runtime import Runtime
from nomad_ci.render.target import make_target


def run(options: Options) -> Report:
    with Workspace() as workspace:
        return validate(workspace.working_copy(), options)


def validate(head: Snapshot, options: Options) -> Report:
    envs = names.environments(head.config, options.env)
    runtime = values.make_runtime(values.overrides(head, envs, options.var), None)
    resources = _chosen_resources(head, envs, options.jobs)
    of_jobs = [name for name in options.jobs if not _resources_named(head, envs, name)]
    jobs = []
    if of_jobs or not options.jobs:
        jobs = _chosen_jobs(head, [job for job in head.lock.jobs if job.env in envs], of_jobs)
    rows, notes, checker = [], [], Checker(head, runtime)
    checker.require_usable_rules()
    if jobs:
        binary = Binary()
        binary.require()
        rows = order.side_by_side(lambda job: _check(head, job, runtime, binary, checker), jobs)
        notes.append(f"{count_of(sum(not exit_code(row.problems) for row in rows), 'job')} valid.")
    if resources:  # the lock has checked them
        notes.append(f"{count_of(len(resources), 'resource')} valid.")
    notes.append(_not_checked(options.env) if notes else "No job to validate. `nomad-ci list` shows what jobs read.")
    report = Report(
        "validate",
        (*rows, *(resource.report() for resource in resources)),
        tuple(_problems_of_the_lock(head, envs)),
        env=options.env,
    )
    if exit_code(report.problems):
        return report
    return replace(report, notes=tuple(notes))


def _problems_of_the_lock(head: Snapshot, envs: list[str]) -> list[Problem]:
    """Less those that belong only to other environments, which may be another team's."""

    def of(env: str) -> set[Problem]:
        owners: list[Unreadable | Resource] = [*head.lock.unreadable, *head.lock.resources]
        found = {problem for item in owners if item.env == env for problem in item.problems}
        return found | set(consistency.out_of_order(head.config, head.lock, env).values())

    others = set[Problem]().union(*map(of, head.config.envs)).difference(*map(of, envs))
    return [problem for problem in head.lock.problems if problem not in others]


def _resources_named(head: Snapshot, envs: list[str], name: str) -> list[str]:
    """The paths of the resources that a name stands for."""
    if not head.lock.resources:
        return []
    candidates = [item for env in envs for item in (*names.jobs_at(head, env), *names.resources_at(head, env))]
    return [item.key for item in names.matching(head, candidates, name) if item.address.is_resource]


def _chosen_resources(head: Snapshot, envs: list[str], typed: Sequence[str]) -> list[Resource]:
    resources = [resource for resource in head.lock.resources if resource.env in envs]
    paths = [names.from_root(head, name) for name in typed]
    if not typed or CONFIG_FILE in paths:
        return resources
    paths += [path for name in typed for path in _resources_named(head, envs, name)]
    return [resource for resource in resources if any(map(resource.is_made_from, paths))]


def _not_checked(env: str | None) -> str:
    command = Commands(env).line("plan")
    return (
        f"Only {command}, with a cluster, can check placement, namespaces, node pools, volumes, Variables, "
        "services, and a server's own rules, such as those for Connect and Vault."
    )


def _check(head: Snapshot, job: Job, runtime: Runtime, binary: Binary, checker: Checker) -> JobReport:
    try:
        problems = checker.problems(Rendered(make_target(head, job, runtime, None), binary), validates=True)
    except Failure as error:
        problems = list(error.problems)
    if job.variables:  # only the ledger knows whether a --var gives it another image
        problems = [replace(item, severity="warning") if item.code == "missing-image" else item for item in problems]
    return job.report().with_problems(*problems)


def _chosen_jobs(head: Snapshot, jobs: list[Job], typed: Sequence[str]) -> list[Job]:
    """A name is a job's ID, or any path: the hook passes every staged file."""
    paths = {names.from_root(head, name): name for name in typed}
    ids = {name for job in head.lock.everything for name in (job.id, job.key)}
    for path, name in paths.items():
        if ids.isdisjoint((name, path)) and not os.path.lexists(os.path.join(head.tree.repository.root, path)):
            hint = f"{suggestion(name, ids)}See `nomad-ci list`."
            causes = dict.fromkeys(problem for job in head.lock.unreadable if not job.job for problem in job.problems)
            raise Failure(*causes, Problem("usage", f"`{name}` is neither a job nor a file", hint))
    has_rules = any(f"{path}/".startswith(f"{folder}/") for path in paths for folder in head.config.rules)
    if not typed or CONFIG_FILE in paths or has_rules:
        return jobs
    folders = [path for path in paths if path not in head.tree.entries]
    return [
        job
        for job in jobs
        if job.id in typed
        or job.key in paths
        or not paths.keys().isdisjoint(job.paths)
        or any(map(job.is_made_from, folders))
    ]
