"""Edits to a jobspec's text for renders that are compared or shown, never submitted."""

import json
from collections.abc import Iterable
from typing import Any

from nomad_ci.hcl import nodes, parse
from nomad_ci.lock.outline import Outline

STEADY_UUID = "00000000-0000-4000-8000-000000000000"

Edit = tuple[int, int, str]


def steady(outline: Outline, *, keeps_validation: bool) -> str:
    """The jobspec with `uuidv4` and `bcrypt` made constant, so that the text around them still counts.

    Placeholders would fail the checks of a `validation` block, so those can be blanked too.
    """
    if outline.syntax != "hcl":
        document = _steady_json(json.loads(outline.source))
        if not keeps_validation:
            _drop_json_validation(document)
        return json.dumps(document)
    edits = _random_edits(outline.source, outline.random_calls)
    if not keeps_validation:
        for variable in outline.variables.values():
            for start, end in variable.validations:
                edits = [edit for edit in edits if not start <= edit[0] < end]
                edits.append((start, end, "\n" * outline.source.count("\n", start, end)))
    return _apply(outline.source, edits)


def _drop_json_validation(document: dict[str, Any]) -> None:
    declarations = document.get("variable")
    if isinstance(declarations, dict):
        for declaration in declarations.values():
            if isinstance(declaration, dict):
                declaration.pop("validation", None)


def _random_edits(source: str, calls: Iterable[nodes.Call]) -> list[Edit]:
    edits = []
    for call in calls:
        if call.name == "uuidv4":
            edits.append((call.offset, call.end, f'"{STEADY_UUID}"'))
        else:
            opening = source.index("(", call.offset) + 1
            edits += [(call.offset, opening, "sha256(jsonencode(["), (call.end - 1, call.end, "]))")]
    return edits


def _apply(source: str, edits: list[Edit]) -> str:
    for start, end, text in sorted(edits, reverse=True):
        source = source[:start] + text + source[end:]
    return source


def _steady_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key in ("variable", "variables") else _steady_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_steady_json(item) for item in value]
    if isinstance(value, str) and "${" in value and any(name in value for name in nodes.RANDOM_FUNCTIONS):
        return _apply(value, _random_edits(value, nodes.calls(parse.parse_template(value), nodes.RANDOM_FUNCTIONS)))
    return value
