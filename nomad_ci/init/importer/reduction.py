"""Works an expression out as far as the repository allows, and leaves the calls that read files as calls."""

import contextlib
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from nomad_ci.hcl import nodes, values
from nomad_ci.hcl.evaluate import Scope
from nomad_ci.hcl.nodes import Expression, HclError, LimitError, Step
from nomad_ci.hcl.values import Value
from nomad_ci.init.importer import terms
from nomad_ci.init.importer.calculator import Calculator
from nomad_ci.init.importer.files import Written
from nomad_ci.init.importer.terms import Formula, MachinePath, Missing


class Names(Protocol):
    """What a module's expressions can refer to."""

    def look_up(self, words: Sequence[str]) -> tuple[Value, int]:
        """The value that a reference such as `var.db.port` starts with, and how many words name it."""


class Reduction:
    """The work on one written expression. Its results are values that may hold a `Formula` or a `Missing`."""

    def __init__(self, calculator: Calculator, names: Names, written: Written) -> None:
        self._calculator, self._names, self._written = calculator, names, written
        self._loop_names: set[str] = set()

    def value(self, expression: Expression, scope: Scope) -> Value:
        self._calculator.spend(1)
        match expression:
            case nodes.Literal(str(text)) if re.search("[\ud800-\udfff]", text):
                raise HclError("there is text that is not UTF-8")
            case nodes.Literal():
                return expression.value
            case nodes.Name():
                return self._reference(expression.name, (), scope)
            case nodes.Traversal(nodes.Name(name), steps):
                return self._reference(name, steps, scope)
            case nodes.Traversal():
                return self._traverse(self.value(expression.start, scope), expression.steps, scope)
            case nodes.Template():
                return self._join(self._all(expression.parts, scope))
            case nodes.Tuple():
                return self._all(expression.items, scope)
            case nodes.Object():
                return self._object(expression, scope)
            case nodes.Operation("&&" | "||"):
                return self._logical(expression, scope)
            case nodes.Operation(operator, operands):
                return self._calculator.apply(
                    lambda *parts: nodes.Operation(operator, parts), self._all(operands, scope)
                )
            case nodes.Conditional():
                return self._conditional(expression, scope)
            case nodes.For():
                return self._loop(expression, scope)
            case nodes.Call():
                return self._call(expression, scope)

    def _all(self, expressions: Sequence[Expression], scope: Scope) -> list[Value]:
        return [self.value(expression, scope) for expression in expressions]

    def _reference(self, root: str, steps: tuple[Step, ...], scope: Scope) -> Value:
        if root in scope:
            return self._traverse(scope[root], steps, scope)
        words = [root]
        for step in steps:
            if not isinstance(step.key, nodes.Literal) or not isinstance(step.key.value, str):
                break
            words.append(step.key.value)
        value, used = self._names.look_up(words)
        return self._traverse(value, steps[used - 1 :], scope)

    def _traverse(self, value: Value, steps: tuple[Step, ...], scope: Scope) -> Value:
        for position, step in enumerate(steps):
            if isinstance(value, Missing) and (name := _written_key(step)) in value.attributes:
                value = value.attributes[name]
                continue
            if values.is_open(value):
                return self._open_traversal(value, steps[position:], scope)
            if step.kind in ("splat", "attribute_splat"):
                return self._splat(value, steps[position:], scope)
            key = self.value(step.key, scope)
            if values.is_open(key):
                value = self._open_traversal(value, (step,), scope)
            else:
                value = values.index(value, key)
        return value

    def _open_traversal(self, value: Value, steps: tuple[Step, ...], scope: Scope) -> Value:
        def build(start: Expression, *keys: Expression) -> Expression:
            return nodes.Traversal(start, tuple(Step(step.kind, key) for step, key in zip(steps, keys, strict=True)))

        return self._calculator.formula(build, [value, *self._all([step.key for step in steps], scope)])

    def _splat(self, value: Value, steps: tuple[Step, ...], scope: Scope) -> Value:
        """The result of a splat. `[*]` applies all that follows to each item, and `.*` only the steps with dots."""
        end = len(steps)
        if steps[0].kind == "attribute_splat":
            end = next((at for at in range(1, end) if steps[at].kind not in ("attribute", "legacy_index")), end)
        if value is None:
            value = []
        elif not isinstance(value, list):
            value = [value]
        return self._traverse([self._traverse(item, steps[1:end], scope) for item in value], steps[end:], scope)

    def _join(self, parts: list[Value]) -> Value:
        if parts and isinstance(parts[0], MachinePath) and self._calculator.is_constant(parts[1:]):
            return MachinePath(relative=self._join([parts[0].relative, *parts[1:]]))
        return self._calculator.apply(lambda *pieces: nodes.Template(pieces), parts)

    def _object(self, written: nodes.Object, scope: Scope) -> Value:
        keys = self._all([key for key, _ in written.items], scope)
        items = self._all([item for _, item in written.items], scope)
        if not self._calculator.is_constant(keys):
            return self._calculator.formula(_object_of, keys + items)
        built = {}
        for key, item, (_, expression) in zip(map(values.to_string, keys), items, written.items, strict=True):
            built[key] = self._placed(key, self._calculator.without_secrets(key, item), expression)
        return built

    def _placed(self, key: str, item: Value, expression: Expression) -> Value:
        """Notes what was written for the key, in case it is the name of a job's variable."""

        def note(_: terms.Keys, leaf: Value) -> Value:
            if isinstance(leaf, Missing):
                return replace(leaf, items={**leaf.items, key: self._written.part(expression)})
            return leaf

        return terms.with_leaves(item, note)

    def _logical(self, operation: nodes.Operation, scope: Scope) -> Value:
        """The first operand may settle it, as in `var.db != null && var.db.port > 0`."""
        first = self.value(operation.operands[0], scope)
        if first is (operation.operator == "||"):
            return first
        operands = [first, self.value(operation.operands[1], scope)]
        return self._calculator.apply(lambda *parts: nodes.Operation(operation.operator, parts), operands)

    def _conditional(self, choice: nodes.Conditional, scope: Scope) -> Value:
        condition = self.value(choice.condition, scope)
        if values.is_open(condition):
            branches = self._all([choice.if_true, choice.if_false], scope)
            return self._calculator.formula(nodes.Conditional, [condition, *branches])
        taken, other = choice.if_true, choice.if_false
        if not values.to_bool(condition):
            taken, other = other, taken
        value = self.value(taken, scope)
        if isinstance(value, str) or not self._calculator.is_constant(value):
            return value
        with _unless_it_fails():  # the other branch can change this one's type
            alternative = self.value(other, scope)
            if self._calculator.is_constant(alternative):
                return self._calculator.apply(nodes.Conditional, [True, value, alternative])
        return value

    def _loop(self, loop: nodes.For, scope: Scope) -> Value:
        collection = self.value(loop.collection, scope)
        if values.is_open(collection):
            return terms.missing_in(collection) or self._open_loop(loop, collection, scope)
        keys, items = [], []
        for member in values.pairs(collection):
            inner = {**scope, **loop.bindings(*member)}
            is_kept = self.value(loop.condition, inner)
            if values.is_open(is_kept):
                return terms.missing_in(is_kept) or self._open_loop(loop, collection, scope)
            if values.to_bool(is_kept):
                keys.append(self.value(loop.key, inner))
                items.append(self.value(loop.value, inner))
        if loop.builds == "tuple":
            return items
        if loop.builds == "text":
            return self._join(items)
        if not self._calculator.is_constant(keys):
            return terms.missing_in(keys) or self._open_loop(loop, collection, scope)
        return _by_key(loop, keys, items)

    def _open_loop(self, loop: nodes.For, collection: Value, scope: Scope) -> Value:
        """A name that an outer loop has taken gets a suffix, since formulas in the scope may hold that name."""
        names = {}
        for name in loop.bindings(None, None):
            names[name] = name
            while names[name] in self._loop_names:
                names[name] += "_"
        inner = {**scope, **{name: Formula(expression=nodes.Name(new, 0)) for name, new in names.items()}}
        outer_names = self._loop_names
        self._loop_names = outer_names | set(names.values())
        try:
            parts = self._all([loop.key, loop.value, loop.condition], inner)
        finally:
            self._loop_names = outer_names

        def build(*built: Expression) -> Expression:
            return nodes.For(loop.builds, names.get(loop.key_name or ""), names[loop.value_name], *built)

        return self._calculator.formula(build, [collection, *parts])

    def _call(self, call: nodes.Call, scope: Scope) -> Value:
        if call.name in ("try", "can") and not call.expands_last:
            return self._attempt(call, scope)
        if call.name == "sensitive":
            return Missing(reason="it is marked sensitive", is_secret=True)
        arguments = self._all(call.arguments, scope)
        expands_last = call.expands_last
        if expands_last and isinstance(arguments[-1], list):
            arguments, expands_last = arguments[:-1] + arguments[-1], False
        if call.name == "abspath" and len(arguments) == 1 and isinstance(arguments[0], str | MachinePath):
            return _absolute(arguments[0])
        return self._calculator.call(call.name, arguments, expands_last=expands_last)

    def _attempt(self, call: nodes.Call, scope: Scope) -> Value:
        """The result of `try` or `can`. A formula may yet fail, so the arguments after one stay."""
        possible = []
        for argument in call.arguments:
            with _unless_it_fails():
                possible.append(self.value(argument, scope))
                if not any(isinstance(leaf, Formula) for leaf in values.leaves(possible[-1])):
                    break
        if call.name == "can" and self._calculator.is_constant(possible):
            return bool(possible)
        if not possible:
            raise HclError("every argument of `try` fails", call.offset)
        if call.name == "try" and len(possible) == 1:
            return possible[0]
        return self._calculator.formula(lambda *parts: terms.call(call.name, *parts), possible)


@contextlib.contextmanager
def _unless_it_fails() -> Iterator[None]:
    try:
        yield
    except LimitError:
        raise
    except HclError:
        return


def _written_key(step: Step) -> str:
    """Empty for a key that is computed."""
    if isinstance(step.key, nodes.Literal) and isinstance(step.key.value, str):
        return step.key.value
    return ""


def _object_of(*keys_then_items: Expression) -> Expression:
    half = len(keys_then_items) // 2
    return nodes.Object(tuple(zip(keys_then_items[:half], keys_then_items[half:], strict=True)))


def _by_key(loop: nodes.For, keys: list[Value], items: list[Value]) -> Value:
    groups: dict[str, list[Value]] = {}
    for key, item in zip(keys, items, strict=True):
        groups.setdefault(values.to_string(key), []).append(item)
    if loop.builds == "groups":
        return groups
    if len(groups) < len(items):
        raise HclError("two items of this `for` have the same key")
    return {key: item for key, (item,) in groups.items()}


def _absolute(path: str | MachinePath) -> Value:
    if isinstance(path, MachinePath):
        return path
    if path.startswith("/"):
        return posixpath.normpath(path)
    return MachinePath(relative=path)
