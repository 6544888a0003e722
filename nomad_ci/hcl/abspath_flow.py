"""Follows the result of each `abspath` call. It differs by machine, which is harmless only if it just names a file."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nomad_ci.hcl import nodes, reach
from nomad_ci.hcl.nodes import Attribute, Block, Call, Expression, Step

# Functions that hand a path on with its start intact.
_KEEP_STRUCTURE = ("try", "coalesce", "coalescelist", "concat", "merge", "compact", "distinct", "reverse", "slice")
_KEEP_PATHS = (
    "dirname", "pathexpand", "format", "formatlist", "join", "trimsuffix", "trimspace", "chomp", "element", "lookup",
    "flatten", "values",
)  # fmt: skip
_DEEPEST = 4  # keys followed into a value, so that locals which nest each other cannot multiply the work


class _Held(NamedTuple):
    """The result of one call, as part of a value."""

    offset: int  # of the call
    keys: tuple[str | None, ...] = ()  # the way to it. None is any key, and no keys is anywhere in the value.


_Scope = Mapping[str, set[_Held]]


def exposed_calls(job: Block, local: Mapping[str, Expression]) -> frozenset[int]:
    """The offsets of the calls whose result could reach the job, or steer it."""
    flow = _Flow(local)
    for name in local:
        flow.local(name)
    flow.statement(job, {})
    return frozenset(flow.exposed)


class _Flow:
    """One pass over a job and its locals. Any use that it does not know to be harmless counts as exposing."""

    def __init__(self, local: Mapping[str, Expression]) -> None:
        self.exposed: set[int] = set()
        self._locals = local
        self._held_by_local: dict[str, set[_Held]] = {}

    def statement(self, item: Attribute | Block, scope: _Scope) -> None:
        if isinstance(item, Attribute):
            self._expose([item.value], scope)
            return
        collection = None
        if item.kind == "dynamic" and item.labels:
            collection = item.attribute("for_each")
        if collection:
            members = _inside(self._held(collection.value, scope), None)
            scope = {**scope, reach.iterator_name(item): _under("value", members)}
        for inner in item.body:
            is_iterator_name = collection is not None and inner is item.attribute("iterator")
            if inner is not collection and not is_iterator_name:
                self.statement(inner, scope)

    def local(self, name: str) -> set[_Held]:
        if name not in self._held_by_local:
            self._held_by_local[name] = set()  # ends a cycle, which Nomad refuses anyway
            self._held_by_local[name] = self._held(self._locals[name], {})
        return self._held_by_local[name]

    def _expose(self, expressions: Iterable[Expression], scope: _Scope) -> None:
        self.exposed.update(held.offset for held in self._all(expressions, scope))

    def _all(self, expressions: Iterable[Expression], scope: _Scope) -> set[_Held]:
        return {held for expression in expressions for held in self._held(expression, scope)}

    def _held(self, expression: Expression, scope: _Scope) -> set[_Held]:
        match expression:
            case nodes.Literal():
                return set()
            case nodes.Name():
                return self._reference(expression.name, (), scope)
            case nodes.Traversal(nodes.Name(name), steps):
                return self._reference(name, steps, scope)
            case nodes.Traversal():
                return self._traverse(self._held(expression.start, scope), expression.steps, scope)
            case nodes.Template():
                parts = [part for part in expression.parts if part != nodes.Literal("")]
                self._expose(parts[1:], scope)
                return self._all(parts[:1], scope)
            case nodes.Tuple():
                return _under(None, self._all(expression.items, scope))
            case nodes.Object():
                self._expose([key for key, _ in expression.items], scope)
                return {held for key, item in expression.items for held in _under(_key(key), self._held(item, scope))}
            case nodes.Operation():
                self._expose(expression.operands, scope)
                return set()
            case nodes.Conditional():
                self._expose([expression.condition], scope)
                return self._all([expression.if_true, expression.if_false], scope)
            case nodes.For():
                return self._loop(expression, scope)
            case Call():
                return self._call(expression, scope)

    def _reference(self, root: str, steps: tuple[Step, ...], scope: _Scope) -> set[_Held]:
        if root in scope or root != "local":
            return self._traverse(scope.get(root, set()), steps, scope)
        names = list(self._locals)
        if steps and (wanted := _key(steps[0].key)) and wanted in self._locals:
            names = [wanted]
        return self._traverse({held for name in names for held in _under(name, self.local(name))}, steps, scope)

    def _traverse(self, found: set[_Held], steps: tuple[Step, ...], scope: _Scope) -> set[_Held]:
        for step in steps:
            self._expose([step.key], scope)
            if step.kind in ("splat", "attribute_splat"):
                found = _anywhere(found)
            else:
                found = _inside(found, _key(step.key))
        return found

    def _loop(self, loop: nodes.For, scope: _Scope) -> set[_Held]:
        inner = {**scope, loop.value_name: _inside(self._held(loop.collection, scope), None)}
        if loop.key_name:
            inner[loop.key_name] = set()
        self._expose([loop.condition, loop.key], inner)
        results = self._held(loop.value, inner)
        if loop.builds in ("tuple", "object"):
            return _under(None, results)
        return _anywhere(results)

    def _call(self, call: Call, scope: _Scope) -> set[_Held]:
        given = self._all(call.arguments, scope)
        if call.name in nodes.FILE_FUNCTIONS:
            return set()
        if call.name == "abspath":
            return _anywhere(given) | {_Held(call.offset)}
        if call.name in _KEEP_STRUCTURE and not call.expands_last:
            return given
        if call.name in _KEEP_STRUCTURE or call.name in _KEEP_PATHS:
            return _anywhere(given)
        self.exposed.update(held.offset for held in given)
        return set()


def _key(expression: Expression) -> str | None:
    if isinstance(expression, nodes.Literal) and isinstance(expression.value, str):
        return expression.value
    return None


def _under(key: str | None, found: set[_Held]) -> set[_Held]:
    return {_Held(held.offset, (key, *held.keys)[:_DEEPEST]) for held in found}


def _inside(found: set[_Held], key: str | None) -> set[_Held]:
    reached = [held for held in found if key is None or not held.keys or held.keys[0] in (key, None)]
    return {_Held(held.offset, held.keys[1:]) for held in reached}


def _anywhere(found: set[_Held]) -> set[_Held]:
    return {_Held(held.offset) for held in found}
