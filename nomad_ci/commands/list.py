"""`list`: shows jobs and the files that they read, and resources."""

from nomad_ci.commands import names
from nomad_ci.core.options import Options
from nomad_ci.core.results import Report
from nomad_ci.lock.model import Job, Lock
from nomad_ci.lock.snapshot import Workspace


def run(options: Options) -> Report:
    with Workspace() as workspace:
        snapshot = workspace.working_copy()
        lock, envs = snapshot.lock, names.environments(snapshot.config, options.env)
        paths = [names.from_root(snapshot, path) for path in options.paths]
        paths += [snapshot.tree.resolve(path).path or "." for path in paths]
        jobs = [job for job in _known_jobs(lock) if job.env in envs]
        resources = [resource for resource in lock.resources if resource.env in envs and resource.kind != "spec"]
        if paths:
            jobs = [job for job in jobs if any(map(job.is_made_from, paths))]
            resources = [resource for resource in resources if any(map(resource.is_made_from, paths))]
        jobs.sort(key=lambda job: (job.env, job.key))
        notes: tuple[str, ...] = ()
        if not jobs and not resources and lock.is_whole:
            notes = (_nothing_found(paths),)
        rows = (*(job.report() for job in jobs), *(resource.report() for resource in resources))
        return Report("list", rows, tuple(lock.problems), notes, options.env)


def _known_jobs(lock: Lock) -> list[Job]:
    """Includes the jobs that were analysed but cannot be used, such as two with one address."""
    return [*lock.jobs, *(item.job for item in lock.unreadable if item.job)]


def _nothing_found(paths: list[str]) -> str:
    if paths:
        return "No job is made from that."
    return "No jobs found. Check `include` and `exclude` in nomad-ci.toml."
