"""Edits to a jobspec's text for renders that are compared or shown, never submitted."""

import json
from collections.abc import Callable
from typing import Any

from nomad_ci.hcl import nodes, parse
from nomad_ci.hcl.nodes import Node
from nomad_ci.lock.outline import Outline

FIXED_UUID = "00000000-0000-4000-8000-000000000000"

Edit = tuple[int, int, str]  # start, end, and the text to put there
Editor = Callable[[str, Node], list[Edit]]  # takes some HCL, and what it parses to


def deterministic(outline: Outline) -> str:
    """The jobspec with `uuidv4` and `bcrypt` made constant, so that the text around them still counts."""
    return _edited(outline, _random_edits, keeps_validation=True)


def for_placeholders(outline: Outline, further: Editor) -> str:
    """The deterministic jobspec with further edits, and without the `validation` that placeholders would fail."""
    return _edited(outline, lambda *parsed: _random_edits(*parsed) + further(*parsed), keeps_validation=False)


def _edited(outline: Outline, editor: Editor, *, keeps_validation: bool) -> str:
    if outline.syntax != "hcl":
        document = json.loads(outline.source)
        if outline.syntax == "hcl-json":
            document = _edited_json(document, editor)
        if not keeps_validation:
            _drop_json_validation(document)
        return json.dumps(document)
    edits = editor(outline.source, outline.whole_file())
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


def _random_edits(source: str, root: Node) -> list[Edit]:
    edits = []
    for call in nodes.calls(root, nodes.RANDOM_FUNCTIONS):
        if call.name == "uuidv4":
            edits.append((call.offset, call.end, f'"{FIXED_UUID}"'))
        else:
            opening = source.index("(", call.offset) + 1
            edits += [(call.offset, opening, "sha256(jsonencode(["), (call.end - 1, call.end, "]))")]
    return edits


def _apply(source: str, edits: list[Edit]) -> str:
    for start, end, text in sorted(edits, reverse=True):
        source = source[:start] + text + source[end:]
    return source


def _edited_json(value: Any, editor: Editor) -> Any:
    if isinstance(value, dict):
        unevaluated = ("variable", "variables", "//")
        return {key: item if key in unevaluated else _edited_json(item, editor) for key, item in value.items()}
    if isinstance(value, list):
        return [_edited_json(item, editor) for item in value]
    if isinstance(value, str) and "${" in value:
        return _apply(value, editor(value, parse.parse_template(value)))
    return value
