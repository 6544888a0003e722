"""`render`: the one output that holds secrets."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from nomad_ci.commands import inputs, selection
from nomad_ci.lock.model import Job, Lock
from nomad_ci.lock.snapshot import Workspace
from nomad_ci.nomad.binary import Binary
from nomad_ci.problems import Failure
from nomad_ci.render.sources import JobSources
from nomad_ci.render.target import make_target
from nomad_ci.report import json_output
from nomad_ci.report.text import Text, wants_colour


@dataclass(frozen=True, kw_only=True)
class Options:
    env: str | None
    job: str
    var: Sequence[str]


def run(options: Options) -> None:
    with Workspace() as workspace:
        head = workspace.working_copy()
        env = selection.one_environment(head.config, options.env)
        [jobspec] = selection.jobspecs(head, env, [options.job])
        job = _readable_job(head.lock, env, jobspec)
        target = make_target(head, job, inputs.runtime(inputs.overrides(head, [env], options.var), None), None)
        warnings = [problem for problem in head.lock.notices if problem.path == jobspec]
        sys.stderr.write(Text(colour=wants_colour(sys.stderr)).problems(list(dict.fromkeys(warnings))))
        rendered = Binary().render(JobSources(target).real)
        placed = {"Namespace": target.resolved.namespace, "Region": target.resolved.region}
        sys.stdout.write(json_output.dumps({"Job": rendered | {name: text for name, text in placed.items() if text}}))


def _readable_job(lock: Lock, env: str, jobspec: str) -> Job:
    if job := lock.job(env, jobspec):
        return job
    unreadable = next(item for item in lock.unreadable if item.env == env and item.jobspec == jobspec)
    raise Failure(*unreadable.problems)
