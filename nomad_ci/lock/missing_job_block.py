"""A file that held a job when the lock was written, and holds none now. A slip must not pass for a removal."""

from nomad_ci.core import disk
from nomad_ci.core.problems import Failure, Problem
from nomad_ci.git.tree import Tree
from nomad_ci.hcl import json_syntax, parse
from nomad_ci.hcl.nodes import Block, HclError
from nomad_ci.lock import discovery
from nomad_ci.lock.outline import explained

_BESIDE_A_JOB = ("variable", "variables", "locals", "//")


def problems(tree: Tree, jobspec: str, source_path: str, job_id: str) -> list[Problem]:
    """The errors of such a file. It has none if the job was taken out, leaving comments, variables and locals."""
    if tree.is_filtered(source_path):
        return [discovery.filtered_problem(jobspec)]
    content = tree.read(source_path)
    try:
        source = disk.decode(content, jobspec)
        with explained("syntax", jobspec, source):
            _refuse_remains(source, job_id)
    except Failure as error:
        return list(error.problems)
    return []


def _refuse_remains(source: str, job_id: str) -> None:
    for name, offset in _statements(source):
        if name not in _BESIDE_A_JOB:
            message = f"the lock has the job `{job_id}` here, but there is `{name}` and no `job` block with a name"
            hint = "Correct it. If the job is meant to go, empty or delete the file, and run `nomad-ci lock`."
            raise HclError(message, offset, hint)


def _statements(source: str) -> list[tuple[str, int]]:
    """The name and offset of each at the top level."""
    if discovery.is_json(source):
        return [(key, max(source.find(f'"{key}"'), 0)) for key, _ in json_syntax.load(source)]
    return [(item.kind if isinstance(item, Block) else item.name, item.offset) for item in parse.parse(source).body]
