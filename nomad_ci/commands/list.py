"""`list`."""

from collections.abc import Sequence
from dataclasses import dataclass

from nomad_ci.commands import selection
from nomad_ci.lock.snapshot import Workspace
from nomad_ci.results import Report


@dataclass(frozen=True, kw_only=True)
class Options:
    env: str | None
    paths: Sequence[str]


def run(options: Options) -> Report:
    with Workspace() as workspace:
        snapshot = workspace.working_copy()
        lock, envs = snapshot.lock, selection.environments(snapshot.config, options.env)
        paths = [selection.from_root(snapshot, path) for path in options.paths]
        paths += [snapshot.tree.resolve(path).path or "." for path in paths]
        jobs = [job for job in (*lock.jobs, *(item.job for item in lock.unreadable if item.job)) if job.env in envs]
        chosen = [job for job in jobs if not paths or any(map(job.is_made_from, paths))]
        chosen.sort(key=lambda job: (job.env, job.jobspec))
        nothing = (
            "No job is made from that." if paths else "No jobs found. Check `include` and `exclude` in nomad-ci.toml."
        )
        notes = () if chosen or lock.unreadable else (nothing,)
        return Report("list", tuple(map(selection.job_report, chosen)), tuple(lock.problems), notes, options.env)
