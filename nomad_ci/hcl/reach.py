"""Finds every call that looks outside the jobspec, with the arguments that Nomad would give it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import TypeVar

from nomad_ci import limits
from nomad_ci.hcl import nodes, values
from nomad_ci.hcl.evaluate import Evaluator, Scope
from nomad_ci.hcl.nodes import Attribute, Block, Call, HclError, LimitError, Node
from nomad_ci.hcl.values import UNKNOWN, Value

T = TypeVar("T")


class Certainty(IntEnum):
    CERTAIN = 0
    POSSIBLE = 1  # reached only for some run-time values
    GUARDED = 2  # inside `try` or `can`, where failing is allowed


@dataclass(frozen=True)
class Reached:
    call: Call
    arguments: list[Value]
    certainty: Certainty


def relevant_part(block: Block) -> Block:
    """The block without the statements that hold no such call, which is nearly all of them."""
    kept: list[Attribute | Block] = []
    for item in block.body:
        if next(nodes.calls(item, nodes.OUTSIDE_FUNCTIONS), None):
            kept.append(relevant_part(item) if isinstance(item, Block) else item)
        elif block.kind == "dynamic" and isinstance(item, Attribute) and item.name in ("for_each", "iterator"):
            kept.append(item)
    return replace(block, body=tuple(kept))


class Search:
    """With `lenient`, what fails to evaluate counts as unknown instead of stopping the search."""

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
                self._evaluator.spend(limits.STEPS_FOR_FILESET if node.name == "fileset" else limits.STEPS_FOR_FILE)
                yield from self._all(node.arguments, scope, certainty)
                unknown = [UNKNOWN] * (2 if node.name == "fileset" else 1)
                for arguments in self._attempt(lambda: self._evaluator.arguments(node, scope), None, certainty):
                    yield Reached(node, unknown if arguments is None else arguments, certainty)
            case _:
                yield from self._all(nodes.children(node), scope, certainty)

    def _is_relevant(self, node: Node) -> bool:
        if id(node) not in self._relevance:
            self._relevance[id(node)] = next(nodes.calls(node, nodes.OUTSIDE_FUNCTIONS), None) is not None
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
        if any(map(self._is_relevant, if_true + if_false)):
            for verdict in self._attempt(lambda: self._evaluator.truth(condition, scope), None, certainty):
                if verdict is None:
                    yield from self._all(if_true + if_false, scope, max(certainty, Certainty.POSSIBLE))
                else:
                    yield from self._all(if_true if verdict else if_false, scope, certainty)

    def _members(
        self, collection: nodes.Expression, scope: Scope, certainty: Certainty
    ) -> Iterator[tuple[Value, Value, Certainty]]:
        for value in self._attempt(lambda: self._evaluator.evaluate(collection, scope), UNKNOWN, certainty):
            inner = max(certainty, Certainty.POSSIBLE) if values.is_open(value) else certainty
            for option in values.options(value):
                if isinstance(option, list | dict | values.Unknown):
                    yield from ((key, item, inner) for key, item in values.pairs(option))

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
    return iterator.value.name if iterator and isinstance(iterator.value, nodes.Name) else dynamic.labels[0]
