"""Template files: their syntax, the names that they need values for, and the types that they expect."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

from nomad_ci.hcl import nodes, types
from nomad_ci.hcl.nodes import Expression, Node
from nomad_ci.hcl.parse import parse_template_file

_ON_LISTS = "chunklist compact contains distinct element flatten index one reverse slice sort sum tolist toset"
# By the function, and the argument's position.
_BY_ARGUMENT = {
    **{(name, 0): "list" for name in _ON_LISTS.split()},
    **{(name, 0): "map" for name in ("keys", "lookup", "merge", "tomap", "values")},
    ("concat", 0): "list",
    ("concat", 1): "list",
    ("join", 1): "list",
    ("merge", 1): "map",
    ("range", 0): "number",
}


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


@dataclass
class _Use:
    """What has been done with one value. `element` is for the items of a list or a map."""

    kind: str = "any"
    members: dict[str, "_Use"] = field(default_factory=dict)
    element: "_Use | None" = None

    def used_as(self, kind: str) -> None:
        if self.kind == "any":
            self.kind = kind

    def item(self, kind: str) -> "_Use":
        self.used_as(kind)
        self.element = self.element or _Use()
        return self.element

    def constraint(self) -> Expression:
        if self.members:
            members = tuple((nodes.Literal(key), use.constraint()) for key, use in self.members.items())
            return nodes.Call("object", (nodes.Object(members),), False, 0, 0)
        if self.kind in ("list", "map"):
            return nodes.Call(self.kind, ((self.element or _Use()).constraint(),), False, 0, 0)
        return nodes.Name(self.kind, 0)


def expected_types(template: Expression, names: list[str]) -> dict[str, Expression]:
    """The type of each variable, as far as its use shows. A template declares none."""
    uses = {name: _Use() for name in names}
    _visit(template, uses)
    return {name: use.constraint() for name, use in uses.items()}


def _visit(node: nodes.Node, scope: Mapping[str, _Use]) -> _Use:
    """Gives the use that the node stands for. One that is no reference gets a new one, which nothing reads."""
    match node:
        case nodes.Name():
            return scope.get(node.name, _Use())
        case nodes.Traversal():
            return _traverse(node, scope)
        case nodes.For():
            inner = {**scope, node.value_name: _visit(node.collection, scope).item("map" if node.key_name else "list")}
            inner.pop(node.key_name or "", None)
            for part in (node.key, node.value, node.condition):
                _visit(part, inner)
            return _Use()
    for position, child in enumerate(nodes.children(node)):
        _visit(child, scope).used_as(_kind_of_child(node, position))
    return _Use()


def _traverse(traversal: nodes.Traversal, scope: Mapping[str, _Use]) -> _Use:
    use = _visit(traversal.start, scope)
    for step in traversal.steps:
        _visit(step.key, scope)
        if not isinstance(step.key, nodes.Literal):
            use = use.item("map")
        elif isinstance(step.key.value, str):
            use = use.members.setdefault(step.key.value, _Use())
        else:
            use = use.item("list")
    return use


def _kind_of_child(parent: nodes.Node, position: int) -> str:
    match parent:
        case nodes.Conditional() if position == 0:
            return "bool"
        case nodes.Call():
            return _BY_ARGUMENT.get((parent.name, position), "any")
        case nodes.Operation("!" | "&&" | "||"):
            return "bool"
        case nodes.Operation("==" | "!=", operands):
            other = operands[1 - position]
            return types.type_name(types.inferred_type(other.value)) if isinstance(other, nodes.Literal) else "any"
        case nodes.Operation():
            return "number"
    return "any"
