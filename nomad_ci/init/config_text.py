"""A proposal as TOML, with the reason for each job that is left out."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.core.problems import Problem
from nomad_ci.init import resource_specs, tables
from nomad_ci.init.proposal import Exclusion, Proposal
from nomad_ci.init.tables import Table
from nomad_ci.report.escaping import printable

_ESCAPES = {"\n": "\\n", "\t": "\\t", '"': '\\"', "\\": "\\\\"}
_WIDTH = 100


def whole_file(proposal: Proposal, project: str) -> str:
    lines = [
        "# Settings for nomad-ci. All are optional.",
        "",
        "# Names the ledger in the cluster. Keep it the same if the repository is renamed.",
        f"project = {_string(project)}" if project else '# project = "OWNER/NAME"',
    ]
    if proposal.include:
        lines += ["", include_line(proposal)]
    if proposal.exclusions:
        lines += ["", "# These are neither planned nor deployed. To bring one in, mend it and delete its line."]
        lines += ["exclude = [", *exclusion_lines(proposal.exclusions), "]"]
    return "".join(f"{line}\n" for line in (*lines, *table_lines(proposal)))


def additions(proposal: Proposal) -> Iterator[str]:
    """The lines that tell the user what to add to a config that exists. Its keys come apart from the new tables."""
    if proposal.include:
        yield from ("", f"Set this at the top of {CONFIG_FILE}:", include_line(proposal))
    if proposal.exclusions:
        yield from ("", f"Add these to `exclude` at the top of {CONFIG_FILE}, or mend them:")
        yield from exclusion_lines(proposal.exclusions)
    if lines := list(table_lines(proposal)):
        yield from ("", f"Add this to the end of {CONFIG_FILE}:", *lines)


def include_line(proposal: Proposal) -> str:
    return f"include = {_value(proposal.whole_include)}"


def exclusion_lines(exclusions: Mapping[str, Exclusion]) -> Iterator[str]:
    for path, exclusion in sorted(exclusions.items()):
        yield from (f"  {line}" for line in _reason(exclusion.problem, path))
        yield f"  {_string(tables.pattern_for(path))},"


def table_lines(proposal: Proposal) -> Iterator[str]:
    by_place = {(tables.pattern_for(table.job.jobspec), table.instance): table for table in proposal.new}
    for pattern, settings in proposal.jobs.items():
        heading = f"jobs.{_string(pattern)}"
        shared = {name: value for name, value in settings.items() if name != "instances"}
        if shared:
            yield from _table(heading, shared, by_place.get((pattern, "")))
        for instance, own in settings.get("instances", {}).items():
            yield from _table(f"{heading}.instances.{_key(instance)}", own, by_place[pattern, instance])
    for spec in sorted(proposal.specs, key=lambda spec: not spec.is_taken_in):
        yield from _resource_table(spec)


def _resource_table(spec: resource_specs.FoundSpec) -> Iterator[str]:
    pattern, settings = resource_specs.table_of(spec)
    lines = [f"[resources.{_string(pattern)}]", *(f"{name} = {_value(value)}" for name, value in settings.items())]
    yield ""
    if spec.is_taken_in:
        yield from lines
        return
    if spec.fault:
        yield from _reason(spec.fault, spec.path)
    elif spec.kind == "acl_policy":
        yield "# Takes a management token. Check its name, and add `job` if it is bound to one."
    elif spec.kind == "namespace":
        yield "# Takes a management token."
    yield from (f"# {line}" for line in lines)


def _table(heading: str, settings: Mapping[str, Any], table: Table | None) -> Iterator[str]:
    yield ""
    if table:
        origin = table.job.origin
        yield printable(f"# Was {origin.address}, in {origin.block.file.path}")
        if table.job.run_time:
            yield printable(f"# Needs at run time: {', '.join(variable.name for variable in table.job.run_time)}")
        if table.fault:
            yield "# Switched off by `envs = []`. To bring it in, mend it and delete that line."
            yield from _reason(table.fault, table.job.jobspec)
    yield f"[{heading}]"
    for name, value in settings.items():
        line = f"{name} = {_value(value)}"
        if isinstance(value, dict) and len(line) > _WIDTH:
            yield from (f"{name}.{_key(key)} = {_value(item)}" for key, item in value.items())
        else:
            yield line


def _reason(problem: Problem, subject: str) -> Iterator[str]:
    place = ""
    if problem.path and problem.path != subject:
        place = f" ({problem.path}:{problem.line})" if problem.line else f" ({problem.path})"
    elif problem.line:
        place = f" (line {problem.line})"
    yield printable(f"# {problem.message}{place}")
    yield printable(f"# Fix: {problem.hint}")


def _value(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_key(key)} = {_value(item)}' for key, item in value.items())} }}"
    return _string(value)


def _key(name: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_-]+", name):
        return name
    return _string(name)


def _string(text: str) -> str:
    """A TOML string that passes through a terminal unchanged, so that printed tables can be pasted."""
    return '"' + "".join(map(_character, text)).replace("##[", "##\\u005b") + '"'


def _character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if character.isprintable():
        return character
    if ord(character) > 0xFFFF:
        return f"\\U{ord(character):08x}"
    return f"\\u{ord(character):04x}"
