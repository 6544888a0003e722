"""Template files: their syntax, and the names that they need values for."""

import functools

from nomad_ci.hcl import nodes
from nomad_ci.hcl.nodes import Expression, Node
from nomad_ci.hcl.parse import parse_template_file


@functools.lru_cache(maxsize=64)
def parse(source: str) -> Expression:
    return parse_template_file(source.removeprefix("\ufeff"))


def free_names(root: Node) -> dict[str, int]:
    """The names that no `for` binds, each with the offset of its first use, in the order of the file."""
    found: list[nodes.Name] = []
    pending: list[tuple[Node, frozenset[str | None]]] = [(root, frozenset())]
    while pending:
        node, bound = pending.pop()
        if isinstance(node, nodes.Name):
            if node.name not in bound:
                found.append(node)
        elif isinstance(node, nodes.For):
            inner = bound | {node.key_name, node.value_name}
            pending += [(node.collection, bound), (node.key, inner), (node.value, inner), (node.condition, inner)]
        else:
            pending += [(child, bound) for child in nodes.children(node)]
    offsets: dict[str, int] = {}
    for name in sorted(found, key=lambda name: name.offset):
        offsets.setdefault(name.name, name.offset)
    return offsets
