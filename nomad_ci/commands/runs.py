"""The making of a `Run`, from a command's options and from all else outside the repository."""

import os
from collections.abc import Mapping
from dataclasses import replace

from nomad_ci.commands import names
from nomad_ci.commands.values import make_runtime, overrides, require_declared
from nomad_ci.core.options import Options
from nomad_ci.core.problems import Failure, Problem, failure
from nomad_ci.core.results import Report
from nomad_ci.git.repository import Repository
from nomad_ci.github.event import Event
from nomad_ci.ledger.owner import Actor, Owner
from nomad_ci.ledger.store import Ledger
from nomad_ci.lock.model import Job, Unreadable
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.binary import Binary
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.connection import connect
from nomad_ci.plan.origin import Origin
from nomad_ci.plan.run import Run
from nomad_ci.render.runtime import Override

_LONGEST_NAME, _LONGEST_URL = 60, 300


def runs_for(
    workspace: Workspace, head: Snapshot, options: Options, cluster: Cluster | None, *, needs_binary: bool
) -> list[Run]:
    """A run for each environment that holds any of what is named, once the commit and the options have been checked.

    Without a cluster, they are for offline plans.
    """
    if errors := [problem for problem in _general(head) if problem.severity == "error"]:
        raise Failure(*errors)
    base = workspace.earlier(options.base, head) if options.base else None
    envs = names.environments(head.config, options.env)
    given = overrides(head, envs, options.var, options.drop_var, at_head=not options.vars_only)
    if options.force and not options.jobs:
        message = "--force restarts or reruns jobs, so it needs their names"
        raise failure("usage", message, "Name the jobs, from those that `nomad-ci list` shows.")
    binary = Binary(workspace.cache)
    if needs_binary:
        binary.require()
        binary.ask_version()
    keys = names.keys_by_environment(head, envs, options.jobs, takes_resources=not options.vars_only)
    if options.vars_only:
        keys = _keys_for_values(head, keys, given, options, is_offline=cluster is None)
    values, origin, actor = make_runtime(given, cluster), _origin(head), actor_of(head.tree.repository)
    return [
        Run(workspace, head, base, env, options, values, origin, binary, named, actor) for env, named in keys.items()
    ]


def _keys_for_values(
    head: Snapshot, named: dict[str, list[str]], given: tuple[Override, ...], options: Options, *, is_offline: bool
) -> dict[str, list[str]]:
    """The jobs that --vars-only is about: those that are named, or else those that the run has values for."""
    if is_offline:
        raise failure(
            "usage", "only the cluster knows which commit a job serves", "Plan with it, or without `--vars-only`."
        )
    if options.jobs:
        return named
    if not given and options.from_ is None:
        hint = "Add `--var NAME=VALUE`, `--drop-var NAME` or `--from ENV`. To send values that wait, name their job."
        raise failure("usage", "--vars-only has no values to change", hint)

    def gets_values(job: Job | Unreadable) -> bool:
        if options.from_ or any(override.job and override.is_for(job) for override in given):
            return True
        readable = job if isinstance(job, Job) else job.job
        return readable is not None and any(override.applies_to(readable) for override in given)

    keys = {env: [job.key for job in head.lock.everything if job.env == env and gets_values(job)] for env in named}
    if not any(keys.values()):
        for override in given:
            require_declared(head, list(named), override)
        raise failure("usage", "no job that can be read takes these values", "Name the job.")
    return {env: found for env, found in keys.items() if found}


def unchecked_run(workspace: Workspace, head: Snapshot, options: Options, cluster: Cluster, env: str) -> Run:
    """A run that acts on what is deployed. Nothing that is wrong at HEAD may stand in its way."""
    return Run(
        workspace,
        head,
        None,
        env,
        options,
        make_runtime((), cluster),
        _origin(head),
        Binary(),
        actor=actor_of(head.tree.repository),
    )


def _general(head: Snapshot) -> list[Problem]:
    """A mistake in the order of jobs is only theirs, and their rows have it."""
    return [problem for problem in head.lock.notices if problem.code != "dependency"]


def with_notices(report: Report, run: Run) -> Report:
    """A report with the warnings about its commit as a whole."""
    notices = (*_general(run.head), *run.head.staleness("warning"))
    return with_read_errors(replace(report, general=(*report.general, *notices)), run.workspace)


def with_read_errors(report: Report, workspace: Workspace) -> Report:
    """A report with an error for each file that git could not read, so that it does not pass for a whole one."""
    told = {(problem.path, problem.message) for problem in report.problems}
    errors = dict.fromkeys(workspace.repository.read_errors)
    untold = [problem for problem in errors if (problem.path, problem.message) not in told]
    return replace(report, general=(*report.general, *untold))


def _origin(head: Snapshot) -> Origin:
    repository = head.tree.repository
    return Origin(repository, head.tree.commit or repository.head or "")


def actor_of(repository: Repository | None) -> Actor:
    environ = os.environ
    name = environ.get("NOMAD_CI_ACTOR") or environ.get("GITHUB_TRIGGERING_ACTOR") or environ.get("GITHUB_ACTOR")
    if not name and repository:
        name = (repository.ask("var", "GIT_COMMITTER_IDENT") or "").partition(" <")[0]
    name = name or environ.get("USER") or Actor().name
    run_url = environ.get("NOMAD_CI_RUN_URL", "")
    if not run_url and environ.get("GITHUB_RUN_ID"):
        run_url = Event("", {}, environ).run_url
    name, run_url = (text.encode(errors="replace").decode() for text in (name, run_url))
    return Actor(name[:_LONGEST_NAME], run_url[:_LONGEST_URL])


def open_cluster(environ: Mapping[str, str] = os.environ) -> Cluster:
    return Cluster(connect(environ), environ.get("NOMAD_REGION") or None)


def project_of(head: Snapshot) -> str:
    repository = head.tree.repository
    if name := head.config.project or repository.origin_slug or repository.root_commit:
        return name
    hint = 'Add `project = "OWNER/NAME"` to nomad-ci.toml.'
    raise failure("config", "the project has no name, and there is no `origin` remote to take one from", hint)


def ledger_of(run: Run, cluster: Cluster) -> Ledger:
    namespace = run.head.config.ledger_namespace(run.env)
    return Ledger(cluster.for_one_environment(), namespace, Owner(project_of(run.head), run.env))


def loaded_ledger(run: Run, cluster: Cluster) -> Ledger:
    ledger = ledger_of(run, cluster)
    run.origin.load(ledger, run.commands, adopts=run.options.adopt)
    return ledger
