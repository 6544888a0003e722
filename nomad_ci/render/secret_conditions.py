"""The settings that a hidden value decides on, as a condition does. A placeholder can send those the wrong way."""

import re
from collections.abc import Collection, Iterator, Mapping

from nomad_ci.hcl import nodes
from nomad_ci.hcl.nodes import Block, Expression, Node
from nomad_ci.lock.template import Template
from nomad_ci.render import placeholders
from nomad_ci.render.sources import JobSources
from nomad_ci.secrecy import looks_secret
from nomad_ci.terraform import file_functions, templates

# The result of each of these holds its arguments, whatever they are.
_HAND_ON = frozenset({
    "base64encode", "bcrypt", "chomp", "concat", "indent", "join", "jsonencode", "lower", "md5", "sha1",
    "sha256", "sha512", "title", "trimspace", "upper", "urlencode", "yamlencode",
})  # fmt: skip
_STATEMENT = re.compile(r'(?m)^[ \t]*([\w-]+)[ \t]*[={"]')
_ASSIGNMENT = re.compile(r"([\w-]+)[ \t]*=(?!=)")
_BLOCK = re.compile(r"(?m)^[ \t]*([\w-]+)[ \t]*\{")
_HEREDOC = re.compile(r"(?ms)([\w-]+)[ \t]*=[^\n]*?<<-?([\w-]+)\r?\n.*?(?:^[ \t]*\2[ \t\r]*$|(\Z))")


def settings_of(sources: JobSources) -> set[str]:
    """The names of the settings that placeholders may give another value than the real inputs would."""
    analysis, target = sources.analysis, sources.target
    hidden = placeholders.hidden_variables(target, analysis, {})
    has_hidden_files = any((sources.filtered, sources.secret_files, target.resolved.runtime_files))
    search = _Search(analysis.outline.locals, hidden, has_hidden_files=has_hidden_files)
    names = {name for job in analysis.outline.whole_file().blocks("job") for name in search.settings_in(job)}
    if analysis.filling:
        names.update(_in_template(analysis.filling.template, hidden, has_hidden_files=has_hidden_files))
    return names


class _Search:
    """A search of one jobspec. `hidden` are its variables that placeholders stand in for."""

    def __init__(self, local: Mapping[str, Expression], hidden: Collection[str], *, has_hidden_files: bool) -> None:
        self._hidden, self._has_hidden_files = hidden, has_hidden_files
        self._hidden_locals: set[str] = set()
        self._conditional_locals: set[str] = set()
        found = -1
        while found < len(self._hidden_locals) + len(self._conditional_locals):  # locals may refer to each other
            found = len(self._hidden_locals) + len(self._conditional_locals)
            self._hidden_locals |= {name for name, value in local.items() if self._holds_hidden(value)}
            self._conditional_locals |= {name for name, value in local.items() if self._is_conditional(value)}

    def settings_in(self, block: Block, prefix: str = "") -> Iterator[str]:
        """By name, after the kind of their block, as in `env.DB`. A `dynamic` block gives its own kind."""
        for item in block.body:
            if not isinstance(item, Block):
                if self._is_conditional(item.value):
                    yield prefix + item.name
            elif item.kind == "dynamic" and any(self._holds_hidden(setting) for setting in item.attributes()):
                yield from item.labels
            else:
                is_a_frame = item.kind in ("group", "task", "dynamic", "content")
                yield from self.settings_in(item, "" if is_a_frame else f"{item.kind}.")

    def _is_conditional(self, expression: Expression) -> bool:
        for node in nodes.walk(expression):
            root, keys = nodes.reference(node)
            if root == "local" and not self._conditional_locals.isdisjoint(keys[:1]):
                return True
            if any(map(self._holds_hidden, _deciding_parts(node))):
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


def _deciding_parts(node: Node) -> tuple[Node, ...]:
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


def _in_template(template: Template, hidden: Collection[str], *, has_hidden_files: bool) -> Iterator[str]:
    """By name: those written inside a directive that a hidden value decides on, and the one that holds it."""

    def holds_hidden(part: nodes.Node) -> bool:
        if has_hidden_files and any(nodes.calls(part, file_functions.NAMES)):
            return True
        keys = [key for node in nodes.walk(part) for key in nodes.reference(node)[1]]
        return any(name in hidden for name in templates.free_names(part)) or any(map(looks_secret, keys))

    for node in nodes.walk(template.body):
        if not any(map(holds_hidden, _deciding_parts(node))):
            continue
        inside = list(nodes.walk(node))
        for text in (part.value for part in inside if isinstance(part, nodes.Literal)):
            yield from _STATEMENT.findall(str(text))
        before = template.source[: min(part.offset for part in inside if isinstance(part, nodes.Name | nodes.Call))]
        yield from _holders(before, is_loop=isinstance(node, nodes.For))


def _holders(before: str, *, is_loop: bool) -> list[str]:
    """The setting or block that is still open where this text ends, inside a placeholder."""
    before = before[: max(before.rfind("${"), before.rfind("%{"), 0)]
    if heredocs := [found[1] for found in _HEREDOC.finditer(before) if found[3] is not None]:
        return heredocs
    for assignment in list(_ASSIGNMENT.finditer(before))[-1:]:
        value = before[assignment.end() :]
        if "\n" not in value or sum(map(value.count, "[({")) > sum(map(value.count, "])}")):
            return [assignment[1], *_STATEMENT.findall(before[before.rfind("\n") + 1 :])]
    if is_loop:  # it may give the keys of a block such as `env`
        return _BLOCK.findall(before)[-1:]
    return []
