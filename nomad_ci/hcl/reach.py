"""Finds every call that looks outside the jobspec, with the arguments that Nomad would give it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple, TypeVar

from nomad_ci.core import limits
from nomad_ci.hcl import nodes, values
from nomad_ci.hcl.evaluate import Evaluator, Scope
from nomad_ci.hcl.nodes import Attribute, Block, Call, HclError, LimitError, Node
from nomad_ci.hcl.values import UNKNOWN, Value

T = TypeVar("T")


class Certainty(IntEnum):
    """How sure it is that Nomad will make a call, and need it to succeed."""

    CERTAIN = 0
    POSSIBLE = 1  # reached only for some run-time values
    GUARDED = 2  # inside `try` or `can`, where failing is allowed


class Reached(NamedTuple):
    """A call that the search came to, with one set of arguments for it."""

    call: Call
    arguments: list[Value]
    certainty: Certainty


def relevant_part(block: Block) -> Block:
    """The block without the statements that hold no such call, which is nearly all of them."""
    kept: list[Attribute | Block] = []
    for item in block.body:
        if _looks_outside(item):
            if isinstance(item, Block):
                item = relevant_part(item)
            kept.append(item)
        elif block.kind == "dynamic" and isinstance(item, Attribute) and item.name in ("for_each", "iterator"):
            kept.append(item)
    return replace(block, body=tuple(kept))


def _looks_outside(node: Node) -> bool:
    return next(nodes.calls(node, nodes.OUTSIDE_FUNCTIONS), None) is not None


class Search:
    """A walk over a jobspec that follows its conditions and loops to each call that looks outside it.

    With `lenient`, what fails to evaluate counts as unknown instead of stopping the search.
    """

    def __init__(self, evaluator: Evaluator, *, lenient: bool) -> None:
        self._evaluator = evaluator
        self._lenient = lenient
        self._relevance: dict[int, bool] = {}

    def visit(self, node: Node, scope: Scope, certainty: Certainty = Certainty.CERTAIN) -> Iterator[Reached]:
        if not self._is_relevant(node):
            return
        self._evaluator.spend(1)
        match node:
            case Block(kind="dynamic") if node.labels:
                yield from self._dynamic(node, scope, certainty)
            case nodes.Conditional():
                yield from self.visit(node.condition, scope, certainty)
                yield from self._guarded_by(node.condition, [node.if_true], [node.if_false], scope, certainty)
            case nodes.For():
                yield from self._loop(node, scope, certainty)
            case Call(name="try" | "can"):
                yield from self._all(node.arguments, scope, Certainty.GUARDED)
            case Call() if node.name in nodes.OUTSIDE_FUNCTIONS:
                yield from self._outside_call(node, scope, certainty)
            case _:
                yield from self._all(nodes.children(node), scope, certainty)

    def _outside_call(self, call: Call, scope: Scope, certainty: Certainty) -> Iterator[Reached]:
        if call.name == "fileset":
            self._evaluator.spend(limits.STEPS_FOR_FILESET)
            unknown = [UNKNOWN, UNKNOWN]
        else:
            self._evaluator.spend(limits.STEPS_FOR_FILE)
            unknown = [UNKNOWN]
        yield from self._all(call.arguments, scope, certainty)
        for arguments in self._attempt(lambda: self._evaluator.arguments(call, scope), None, certainty):
            if arguments is None:
                arguments = unknown
            yield Reached(call, arguments, certainty)

    def _is_relevant(self, node: Node) -> bool:
        if id(node) not in self._relevance:
            self._relevance[id(node)] = _looks_outside(node)
        return self._relevance[id(node)]

    def _all(self, children: Iterable[Node], scope: Scope, certainty: Certainty) -> Iterator[Reached]:
        for child in children:
            yield from self.visit(child, scope, certainty)

    def _attempt(self, work: Callable[[], T], unknown: T, certainty: Certainty) -> list[T]:
        """The result, or nothing where Nomad would not get past this point either."""
        try:
            return [work()]
        except LimitError:
            raise
        except HclError:
            if certainty != Certainty.CERTAIN:
                return []
            if self._lenient:
                return [unknown]
            raise

    def _guarded_by(
        self, condition: nodes.Expression, if_true: list[Node], if_false: list[Node], scope: Scope, certainty: Certainty
    ) -> Iterator[Reached]:
        if not any(map(self._is_relevant, if_true + if_false)):
            return
        for verdict in self._attempt(lambda: self._evaluator.truth(condition, scope), None, certainty):
            if verdict is None:
                yield from self._all(if_true + if_false, scope, max(certainty, Certainty.POSSIBLE))
            elif verdict:
                yield from self._all(if_true, scope, certainty)
            else:
                yield from self._all(if_false, scope, certainty)

    def _members(
        self, collection: nodes.Expression, scope: Scope, certainty: Certainty
    ) -> Iterator[tuple[Value, Value, Certainty]]:
        for value in self._attempt(lambda: self._evaluator.evaluate(collection, scope), UNKNOWN, certainty):
            inner = certainty
            if values.is_open(value):
                inner = max(certainty, Certainty.POSSIBLE)
            for option in values.options(value):
                if isinstance(option, list | dict | values.Unknown):
                    for key, item in values.pairs(option):
                        yield key, item, inner

    def _loop(self, loop: nodes.For, scope: Scope, certainty: Certainty) -> Iterator[Reached]:
        yield from self.visit(loop.collection, scope, certainty)
        if any(map(self._is_relevant, (loop.condition, loop.key, loop.value))):
            for key, item, inner in self._members(loop.collection, scope, certainty):
                bound = {**scope, **loop.bindings(key, item)}
                yield from self.visit(loop.condition, bound, inner)
                yield from self._guarded_by(loop.condition, [loop.key, loop.value], [], bound, inner)

    def _dynamic(self, block: Block, scope: Scope, certainty: Certainty) -> Iterator[Reached]:
        collection = block.attribute("for_each")
        if not collection:
            raise HclError("a `dynamic` block needs `for_each`", block.offset)
        yield from self.visit(collection, scope, certainty)
        content = [item for item in block.body if item is not collection and self._is_relevant(item)]
        if content:
            for key, item, inner in self._members(collection.value, scope, certainty):
                yield from self._all(content, {**scope, iterator_name(block): {"key": key, "value": item}}, inner)


def iterator_name(dynamic: Block) -> str:
    iterator = dynamic.attribute("iterator")
    if iterator and isinstance(iterator.value, nodes.Name):
        return iterator.value.name
    return dynamic.labels[0]
