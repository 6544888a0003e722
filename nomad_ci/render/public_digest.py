"""A digest of all that a job is made from, except its run-time secrets, its comments and its layout."""

import posixpath
import re
from collections.abc import Iterator

from nomad_ci.core import disk
from nomad_ci.core.digests import digest
from nomad_ci.hcl import nodes, parse
from nomad_ci.lock.variables import calls_functions, parse_var_file, read_var_file
from nomad_ci.nomad.binary import Sources
from nomad_ci.render.target import JobTarget


def public_digest(target: JobTarget, public: Sources) -> str:
    job, tree = target.resolved, target.snapshot.tree
    source = disk.decode(public.text, job.jobspec)
    code: object = source
    if job.template:
        code = [list(_without_comments(source)), job.typed_vars]
    elif job.syntax == "hcl":
        code = list(_tokens(parse.parse(source)))
    files = {posixpath.relpath(f"/{path}", f"/{job.workdir}"): tree.oid(path) for path in (*job.files, *job.links)}
    plain_var_files = dict(public.var_files)
    values: list[object] = []
    for path in job.committed_var_files:
        if path in plain_var_files and calls_functions(path, plain_var_files[path]):
            _, lines = parse_var_file(path, plain_var_files[path])
            values.append({line.name: list(_tokens(line)) for line in lines if line.name in job.variables})
        elif path in plain_var_files:
            given = read_var_file(path, plain_var_files[path])
            values.append({name: repr(value) for name, value in given.items() if name in job.variables})
        else:
            values.append(tree.oid(path))
    return digest([code, files, values, public.variables, public.environment, job.home])


def _without_comments(template: str) -> Iterator[str]:
    """A template's lines, less those that are blank or only a comment. Inside a heredoc, every line is content."""
    heredoc = None
    for line in template.split("\n"):
        text = line.strip()
        if heredoc:
            yield line
            heredoc = None if text == heredoc else heredoc
        elif text and (not text.startswith(("#", "//")) or "{" in text):  # a comment can hold a directive
            yield text
            opening = re.search(r"<<-?([\w-]+)", text)
            heredoc = opening[1] if opening else None


def _tokens(file: nodes.Node) -> Iterator[object]:
    """Ledgers hold digests of this, so it spells out what counts rather than follow the node classes."""
    for node in nodes.walk(file):
        yield len(nodes.children(node))
        match node:
            case nodes.Literal():
                yield [isinstance(node.value, str), str(node.value)]
            case nodes.Name() | nodes.Attribute():
                yield node.name
            case nodes.Call():
                yield [node.name, node.expands_last]
            case nodes.Block():
                yield [node.kind, node.labels]
            case nodes.Operation():
                yield node.operator
            case nodes.Traversal():
                yield [step.kind for step in node.steps]
            case nodes.For():
                yield [node.builds, node.key_name, node.value_name]
            case nodes.Template():
                yield '"'
            case nodes.Tuple():
                yield "["
            case nodes.Object():
                yield "{"
