"""`render`: the one output that holds secrets."""

import sys

from nomad_ci.commands import names, values
from nomad_ci.core.hints import pasteable
from nomad_ci.core.options import Options
from nomad_ci.core.problems import Failure, failure, some_of
from nomad_ci.lock.model import Job, Lock
from nomad_ci.lock.snapshot import Workspace
from nomad_ci.nomad.binary import Binary
from nomad_ci.render.sources import JobSources
from nomad_ci.render.target import make_target
from nomad_ci.report import json_output
from nomad_ci.report.text import Text, wants_colour


def run(options: Options) -> None:
    with Workspace() as workspace:
        head = workspace.working_copy()
        env = names.one_environment(head.config, options.env)
        key, *others = names.keys_by_environment(head, [env], [options.job], takes_resources=False)[env]
        if others:
            choices = some_of(pasteable(choice) for choice in (key, *others))
            raise failure("usage", f"`{options.job}` has several instances", f"Name one by its ID, or as: {choices}.")
        job = _readable_job(head.lock, env, key)
        target = make_target(head, job, values.make_runtime(values.overrides(head, [env], options.var), None), None)
        warnings = [problem for problem in head.lock.notices if problem.path == job.jobspec]
        sys.stderr.write(Text(colour=wants_colour(sys.stderr)).problems(list(dict.fromkeys(warnings))))
        rendered = Binary().render(JobSources(target).real)
        placed = {"Namespace": target.resolved.namespace, "Region": target.resolved.region}
        sys.stdout.write(json_output.dumps({"Job": rendered | {name: text for name, text in placed.items() if text}}))


def _readable_job(lock: Lock, env: str, key: str) -> Job:
    if job := lock.job(env, key):
        return job
    unreadable = next(item for item in lock.unreadable if item.env == env and item.key == key)
    raise Failure(*unreadable.problems)
