"""`render`: the one output that holds secrets."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from nomad_ci.commands import inputs, selection
from nomad_ci.lock.snapshot import Workspace
from nomad_ci.nomad.binary import Binary
from nomad_ci.problems import Failure
from nomad_ci.render.rendering import Rendering
from nomad_ci.render.target import make_target
from nomad_ci.report import json_output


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
        job = head.lock.job(env, jobspec)
        if not job:
            raise Failure(
                *(
                    problem
                    for item in head.lock.unreadable
                    if (item.env, item.jobspec) == (env, jobspec)
                    for problem in item.problems
                )
            )
        target = make_target(head, job, inputs.runtime(inputs.var_flags(head, [env], options.var), None), None)
        rendering = Rendering(target, Binary())
        rendered = rendering.binary.render(rendering.real_sources)
        placed = {"Namespace": target.resolved.namespace, "Region": target.resolved.region}
        sys.stdout.write(json_output.dumps({"Job": rendered | {name: text for name, text in placed.items() if text}}))
