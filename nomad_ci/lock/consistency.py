"""Checks across jobs: shared identities, dependencies, and config that applies to nothing."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping

from nomad_ci.config.settings import CONFIG_FILE, Config
from nomad_ci.core.address import Address
from nomad_ci.core.problems import Problem, some_of, suggestion, warning
from nomad_ci.lock.model import Job, Lock, Unreadable


def as_duplicate(job: Job, sharing: Iterable[Job]) -> Unreadable:
    others = some_of(other.key for other in sharing if other is not job)
    message = f"the job `{job.id}` is also defined by {others}, and each would overwrite the other"
    fix = "Give one another ID or namespace, limit it with `envs`"
    problem = Problem("duplicate-job", message, f"{fix}, or exclude it in nomad-ci.toml.", job.jobspec)
    return Unreadable(job.env, job.jobspec, job.id, (problem,), job, job.instance, f"{fix}.")


def without_duplicates(jobs: list[Job]) -> tuple[list[Job], list[Unreadable]]:
    by_address = defaultdict[tuple[str, Address], list[Job]](list)
    for job in jobs:
        by_address[job.env, job.address].append(job)
    unique = []
    duplicates = []
    for sharing in by_address.values():
        if len(sharing) == 1:
            unique.append(sharing[0])
            continue
        for job in sharing:
            duplicates.append(as_duplicate(job, sharing))
    return unique, duplicates


def keys_by_name(lock: Lock, env: str) -> dict[str, list[str]]:
    """The keys of the jobs that each name stands for. A name is a job's ID, its key or its jobspec's path."""
    names = defaultdict[str, list[str]](list)
    for job in lock.everything:
        if job.env == env:
            for name in {job.id, job.jobspec, job.key}:
                names[name].append(job.key)
    return dict(names)


def prerequisites(config: Config, lock: Lock, env: str) -> dict[str, list[str]]:
    """By key, the jobs that go first. A job does not wait for itself or for one in another environment."""
    if not config.orders_jobs:
        return {}
    wanted = {job.key: config.options(job.jobspec, env, job.instance) for job in lock.everything if job.env == env}
    if not any(options.depends_on or options.trigger_jobs for options in wanted.values()):
        return {}
    names = keys_by_name(lock, env)
    graph: dict[str, list[str]] = {}
    for key, options in wanted.items():
        graph[key] = []
        for name in (*options.depends_on, *options.trigger_jobs):
            graph[key] += [other for other in names.get(name, ()) if other != key]
    return graph


def check_config(config: Config, lock: Lock, paths: Container[str]) -> Iterator[Problem]:
    jobspecs = {job.jobspec for job in lock.everything}
    used = {index for jobspec in jobspecs for index in config.tables_for(jobspec)}
    for index, (pattern, table) in enumerate(config.tables):
        is_switched_off = pattern in paths and (table.get("envs") == [] or table.get("instances") == {})
        if index not in used and not is_switched_off:
            hint = suggestion(pattern, jobspecs - {name for name, _ in config.tables}) + (
                "If its jobspec was deleted, delete the table too. "
                "A table is named by a jobspec's path from the root, or by a glob."
            )
            line = config.line_of("jobs", pattern)
            yield warning("unused-config", f'[jobs."{pattern}"] matches no job', hint, CONFIG_FILE, line)
    yield from _undeclared_vars(config, lock)
    for env in config.envs:
        yield from dict.fromkeys(out_of_order(config, lock, env).values())


def _undeclared_vars(config: Config, lock: Lock) -> Iterator[Problem]:
    if lock.unreadable:  # one of those could declare it
        return
    given = {name for job in lock.jobs for name in config.options(job.jobspec, job.env, job.instance).vars}
    if not given:
        return
    declared = {name for job in lock.jobs for name in job.variables}
    for name in sorted(given - declared):
        hint = f"{suggestion(name, declared)}Remove it, or declare it in a jobspec."
        message = f"`vars` sets `{name}`, which no job declares"
        yield warning("unused-config", message, hint, CONFIG_FILE, config.line_of("vars", name))


def out_of_order(config: Config, lock: Lock, env: str) -> dict[str, Problem]:
    """By key, the jobs whose turn cannot be told: they wait for one that is not there, or for each other."""
    if not config.orders_jobs:
        return {}
    return _cycles(config, prerequisites(config, lock, env)) | _unknown_names(config, lock, env)


def _unknown_names(config: Config, lock: Lock, env: str) -> dict[str, Problem]:
    known = {name for job in lock.everything for name in (job.id, job.jobspec, job.key)}
    found = {}
    for job in (job for job in lock.everything if job.env == env):
        options = config.options(job.jobspec, env, job.instance)
        for option, names in (("depends_on", options.depends_on), ("trigger_jobs", options.trigger_jobs)):
            for name in (name for name in names if name not in known):
                hint = f"{suggestion(name, known)}Name a job by its ID or by its jobspec's path."
                message = f"`{option}` names `{name}`, which is not a job"
                found[job.key] = Problem("dependency", message, hint, CONFIG_FILE, config.line_of(option, name))
    return found


def _cycles(config: Config, graph: Mapping[str, list[str]]) -> dict[str, Problem]:
    import graphlib

    found: dict[str, Problem] = {}
    while True:
        try:
            graphlib.TopologicalSorter({key: others for key, others in graph.items() if key not in found}).prepare()
            return found
        except graphlib.CycleError as error:
            message = f"jobs wait for each other in a cycle: {' → '.join(reversed(error.args[1]))}"
            hint = "Remove one of them from `depends_on` or `trigger_jobs`."
            line = config.line_of("depends_on") or config.line_of("trigger_jobs")
            found |= dict.fromkeys(error.args[1], Problem("dependency", message, hint, CONFIG_FILE, line))
