"""References to committed values by a name that looks secret, such as `local.db_password` or `var.db["token"]`."""

import re
from collections.abc import Iterator

from nomad_ci.hcl import nodes
from nomad_ci.hcl.nodes import Block, Node
from nomad_ci.render.rewriting import Edit
from nomad_ci.secrecy import looks_secret

_WRITTEN_STEPS = re.compile(r'(?:\s*\.\s*[\w-]+|\[\s*(?:"[^"$%\\]*"|\d+)\s*\])*')
# As an HCL string: a text that is no key, since no colon follows it, or a lone number too long to be a count.
_JSON_TEXT_VALUE = r"(?:\"(?:[^\"\\\\]|\\\\.)*\"|^\\d{6,})([,\\]}]|$)"


def find(root: Node) -> list[nodes.Traversal | nodes.Call]:
    """Those that name a file are left out. So are Nomad's own, such as `${meta.token}`, which a client fills in."""
    everything = list(nodes.walk(root))
    roots = {"var", "local", *_loop_variables(everything)}
    in_paths = {id(node) for call in nodes.calls(root, nodes.OUTSIDE_FUNCTIONS) for node in nodes.walk(call)}
    references = [node for node in everything if isinstance(node, nodes.Traversal | nodes.Call)]
    return [node for node in references if id(node) not in in_paths and _has_secret_key(node, roots)]


def _loop_variables(everything: list[Node]) -> Iterator[str]:
    for node in everything:
        if isinstance(node, nodes.For):
            yield node.value_name
        elif isinstance(node, Block) and node.kind == "dynamic":
            yield from node.labels
            if (iterator := node.attribute("iterator")) and isinstance(iterator.value, nodes.Name):
                yield iterator.value.name


def _has_secret_key(node: nodes.Traversal | nodes.Call, roots: set[str]) -> bool:
    if isinstance(node, nodes.Call):
        key = node.arguments[1] if node.name == "lookup" and len(node.arguments) > 1 else None
        return isinstance(key, nodes.Literal) and looks_secret(str(key.value))
    root, keys = nodes.reference(node)
    if root == "var":
        keys = keys[1:]  # a variable with such a name is given a placeholder whole
    return (root in roots or isinstance(node.start, nodes.Call)) and any(map(looks_secret, keys))


def disguising_edits(source: str, root: Node, variant: int) -> list[Edit]:
    """Has Nomad put a placeholder for each text in the value, whatever its type. It changes when the value does."""
    code = f'substr(sha256(format("%d%s", {variant}, nomad_ci_json)), 0, 12)'
    placeholders = f'regex_replace(nomad_ci_json, "{_JSON_TEXT_VALUE}", "\\"nomad-ci-hidden-${{{code}}}\\"$1")'
    edits = []
    for node in find(root):
        start, end = _span(source, node)
        edits.append((start, start, "[for nomad_ci_json in [jsonencode("))
        edits.append((end, end, f")] : jsondecode({placeholders})][0]"))
    return edits


def _span(source: str, node: nodes.Traversal | nodes.Call) -> tuple[int, int]:
    """As far as its steps are written out."""
    first = node.start if isinstance(node, nodes.Traversal) else node
    assert isinstance(first, nodes.Name | nodes.Call)
    end = first.end if isinstance(first, nodes.Call) else first.offset + len(first.name)
    steps = _WRITTEN_STEPS.match(source, end) if first is not node else None
    return first.offset, steps.end() if steps else end
