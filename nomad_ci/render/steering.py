"""The settings that a hidden value decides on, as a condition does. A placeholder can send those the wrong way."""

import re
from collections.abc import Collection, Iterator, Mapping

from nomad_ci.hcl import nodes
from nomad_ci.hcl.nodes import Block, Expression, Node
from nomad_ci.secrecy import looks_secret

# The result of each of these holds its arguments, whatever they are.
_HAND_ON = frozenset({
    "base64encode", "bcrypt", "chomp", "concat", "indent", "join", "jsonencode", "lower", "md5", "sha1",
    "sha256", "sha512", "title", "trimspace", "upper", "urlencode", "yamlencode",
})  # fmt: skip


class Steering:
    """A search of one jobspec. `hidden` are its variables that placeholders stand in for."""

    def __init__(self, local: Mapping[str, Expression], hidden: Collection[str], *, has_hidden_files: bool) -> None:
        self._hidden, self._has_hidden_files = hidden, has_hidden_files
        self._hidden_locals: set[str] = set()
        self._steered_locals: set[str] = set()
        found = -1
        while found < len(self._hidden_locals) + len(self._steered_locals):  # locals may refer to each other
            found = len(self._hidden_locals) + len(self._steered_locals)
            self._hidden_locals |= {name for name, value in local.items() if self._holds_hidden(value)}
            self._steered_locals |= {name for name, value in local.items() if self._is_steered(value)}

    def settings_in(self, block: Block, prefix: str = "") -> Iterator[str]:
        """By name, after the kind of their block, as in `env.DB`. A `dynamic` block gives its own kind."""
        for item in block.body:
            if not isinstance(item, Block):
                if self._is_steered(item.value):
                    yield prefix + item.name
            elif item.kind == "dynamic" and any(self._holds_hidden(setting) for setting in item.attributes()):
                yield from item.labels
            else:
                is_a_frame = item.kind in ("group", "task", "dynamic", "content")
                yield from self.settings_in(item, "" if is_a_frame else f"{item.kind}.")

    def _is_steered(self, expression: Expression) -> bool:
        for node in nodes.walk(expression):
            root, keys = nodes.reference(node)
            if root == "local" and not self._steered_locals.isdisjoint(keys[:1]):
                return True
            if any(map(self._holds_hidden, deciding_parts(node))):
                return True
        return False

    def _holds_hidden(self, expression: Node) -> bool:
        for node in nodes.walk(expression):
            root, keys = nodes.reference(node)
            if root == "var" and keys:
                if keys[0] in self._hidden or any(map(looks_secret, keys[1:])):
                    return True
            elif any(map(looks_secret, keys)) or (root == "local" and not self._hidden_locals.isdisjoint(keys[:1])):
                return True
            if self._has_hidden_files and isinstance(node, nodes.Call) and node.name in nodes.FILE_FUNCTIONS:
                return True
        return False


def deciding_parts(node: Node) -> tuple[Node, ...]:
    match node:
        case nodes.Conditional():
            return (node.condition,)
        case nodes.For():
            return (node.collection, node.condition)
        case nodes.Traversal():
            return tuple(step.key for step in node.steps)
        case nodes.Operation():
            return node.operands
        case nodes.Call("format", (nodes.Literal(str(form)), *_)) if not re.search(r"%[^%a-z]*\.", form):
            return ()  # only a precision would cut a value short
        case nodes.Call() if node.name not in _HAND_ON:
            return node.arguments
    return ()
