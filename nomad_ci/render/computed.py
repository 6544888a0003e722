"""Turns a template and computed var files into the plain jobspec and values that the nomad binary can take."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from nomad_ci.core import disk
from nomad_ci.core.problems import Failure, failure
from nomad_ci.hcl.functions.encoding import jsonencode
from nomad_ci.hcl.nodes import HclError
from nomad_ci.lock.analysis import Analysis
from nomad_ci.lock.var_files import ComputedVarFile
from nomad_ci.nomad.binary import Sources
from nomad_ci.terraform import conversion

T = TypeVar("T")


def as_plain(sources: Sources, analysis: Analysis, text: bytes) -> Sources:
    """`text` is the jobspec as Nomad is to read it. Variables that only a template takes go no further."""
    declared = analysis.outline.variables

    def for_nomad(given: Mapping[str, T]) -> dict[str, T]:
        return {name: value for name, value in given.items() if name in declared}

    outranked = {*sources.variables, *sources.secrets}
    var_files = []
    for path, content in reversed(sources.var_files):
        given = analysis.var_files[path] or {}
        if isinstance(given, ComputedVarFile):
            content = _as_json(path, given, [name for name in given if name in declared and name not in outranked])
        outranked.update(given)
        var_files.append((path, content))
    sources = replace(sources, text=text, var_files=var_files[::-1])
    if not analysis.filling:
        return sources
    if not analysis.filling.variant.is_exact:
        raise _incomplete(sources.jobspec, "the template")
    return replace(
        sources,
        is_api_json=analysis.job.syntax == "api-json",
        variables=for_nomad(sources.variables),
        secrets=for_nomad(sources.secrets),
        environment=for_nomad(sources.environment),
        template_lines=analysis.filling.variant.lines,
    )


def _as_json(path: str, given: ComputedVarFile, names: list[str]) -> bytes:
    """In a JSON var file, `${` is plain text."""
    try:
        for name in names:
            if not conversion.is_known(given[name]):
                raise _incomplete(path, f"`{name}`")
        return disk.encode(jsonencode({name: given[name] for name in names}))
    except HclError as error:
        raise failure("limit", error.message, "Simplify the file.", path) from None


def _incomplete(path: str, subject: str) -> Failure:
    message = f"{subject} needs a run-time file or variable that this run lacks"
    return failure("missing-input", message, "Provide it first.", path)
