"""Evaluates expressions as Nomad does, carrying unknown values through."""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Protocol

from nomad_ci.core import limits
from nomad_ci.hcl import budget, nodes, types, values
from nomad_ci.hcl.functions.nomad_dialect import FUNCTIONS
from nomad_ci.hcl.nodes import Expression, HclError, LimitError, Step
from nomad_ci.hcl.values import UNKNOWN, Unknown, Value, for_each_option, to_bool, to_number

Scope = Mapping[str, Value]

_signature = functools.cache(inspect.signature)


def _divide(left: values.Number, right: values.Number) -> Fraction:
    if right == 0:
        raise values.Undecidable
    return Fraction(left) / right


def _arithmetic(function: Callable[..., values.Number]) -> Callable[..., Value]:
    return lambda *operands: values.tidy(function(*map(to_number, operands)))


def _comparison(function: Callable[..., bool]) -> Callable[..., Value]:
    return lambda *operands: function(*map(to_number, operands))


_OPERATORS: dict[tuple[str, int], Callable[..., Value]] = {
    ("!", 1): lambda operand: not to_bool(operand),
    ("-", 1): _arithmetic(operator.neg),
    ("+", 2): _arithmetic(operator.add),
    ("-", 2): _arithmetic(operator.sub),
    ("*", 2): _arithmetic(operator.mul),
    ("/", 2): _arithmetic(_divide),
    ("%", 2): _arithmetic(lambda left, right: left - right * math.trunc(_divide(left, right))),
    ("<", 2): _comparison(operator.lt),
    ("<=", 2): _comparison(operator.le),
    (">", 2): _comparison(operator.gt),
    (">=", 2): _comparison(operator.ge),
    ("==", 2): values.equal,
    ("!=", 2): lambda left, right: not values.equal(left, right),
    ("&&", 2): lambda left, right: to_bool(left) & to_bool(right),
    ("||", 2): lambda left, right: to_bool(left) | to_bool(right),
}


class Surroundings(Protocol):
    """What lies outside the expression: variables and the file system. `local` may replace a local's value."""

    def variable_names(self) -> list[str]: ...
    def variable(self, name: str) -> Value: ...
    def local(self, name: str, value: Value) -> Value: ...
    def call(self, name: str, *arguments: Value) -> Value: ...


class Evaluator:
    """The evaluation of one file's expressions, within one budget of steps.

    Variables and locals are evaluated on first use, so only what a path needs is ever evaluated.
    """

    def __init__(self, surroundings: Surroundings | None = None, local: Mapping[str, Expression] | None = None) -> None:
        self._surroundings = surroundings
        self._locals = local or {}
        self._local_values: dict[str, Value] = {}
        self._in_progress: list[str] = []
        self._budget = budget.Budget()
        # Counts the places where Nomad's type checks could fail and ours did not, which matters to `try` and `can`.
        self._doubts = 0

    def spend(self, steps: int) -> None:
        self._budget.spend(steps)

    def evaluate(self, expression: Expression, scope: Scope) -> Value:
        if budget.current() is self._budget:
            return self._step(expression, scope)
        with self._budget.in_use():
            return self._step(expression, scope)

    def _step(self, expression: Expression, scope: Scope) -> Value:
        try:
            value = self._evaluate(expression, scope)
        except values.Undecidable:
            value = UNKNOWN
        except HclError as error:
            if error.offset is None:
                placed = (node.offset for node in nodes.walk(expression) if isinstance(node, nodes.Name | nodes.Call))
                error.offset = min(placed, default=None)
            raise
        self.spend(1)
        return value

    def _evaluate(self, expression: Expression, scope: Scope) -> Value:
        match expression:
            case nodes.Literal():
                return expression.value
            case nodes.Name():
                return self._reference(expression.name, (), scope)
            case nodes.Traversal(nodes.Name(name), steps):
                return self._reference(name, steps, scope)
            case nodes.Traversal():
                return self._traverse(self.evaluate(expression.start, scope), expression.steps, scope)
            case nodes.Template():
                return self._sized(values.concatenate([self.evaluate(part, scope) for part in expression.parts]))
            case nodes.Tuple():
                return [self.evaluate(item, scope) for item in expression.items]
            case nodes.Object():
                pairs = [(self.evaluate(key, scope), self.evaluate(item, scope)) for key, item in expression.items]
                return {values.to_string(key): item for key, item in pairs}
            case nodes.Operation():
                return self._operation(expression, scope)
            case nodes.Conditional():
                return self._conditional(expression, scope)
            case nodes.For():
                collection = self.evaluate(expression.collection, scope)
                return self._sized(for_each_option(lambda option: self._loop(expression, option, scope), collection))
            case nodes.Call():
                return self._sized(self._call(expression, scope))

    def _operation(self, operation: nodes.Operation, scope: Scope) -> Value:
        operands = [self.evaluate(operand, scope) for operand in operation.operands]
        return for_each_option(_OPERATORS[operation.operator, len(operands)], *operands)

    def _sized(self, value: Value) -> Value:
        """Charges steps for the size of a value, and returns it."""
        self.spend(sum(map(_steps_for, values.options(value))))
        return value

    def _reference(self, root: str, steps: tuple[Step, ...], scope: Scope) -> Value:
        if root in scope:
            return self._traverse(scope[root], steps, scope)
        if not self._surroundings:
            raise HclError(f"`{root}` cannot be referred to here; a string needs quotes")
        if root not in ("var", "local"):
            return _left_for_the_client(root, steps)
        member = self._local if root == "local" else self._surroundings.variable
        if steps and isinstance(steps[0].key, nodes.Literal) and isinstance(steps[0].key.value, str):
            return self._traverse(member(steps[0].key.value), steps[1:], scope)
        if root == "local" and self._in_progress:
            return UNKNOWN
        if root == "local":
            declared = list(self._locals)
        else:
            declared = self._surroundings.variable_names()
        return self._traverse({name: member(name) for name in declared}, steps, scope)

    def _local(self, name: str) -> Value:
        if name not in self._local_values:
            if name not in self._locals:
                raise HclError(f"there is no local `{name}`", hint="Correct the name, or set it in a `locals` block.")
            if name in self._in_progress:
                cycle = [*self._in_progress[self._in_progress.index(name) :], name]
                message = f"locals refer to each other in a cycle: {' → '.join(cycle)}"
                raise HclError(message, hint="Give one of them a value that does not need the others.")
            self._in_progress.append(name)
            try:
                if len(self._in_progress) > limits.NESTING:
                    raise LimitError(f"locals refer to each other more than {limits.NESTING} deep")
                assert self._surroundings
                self._local_values[name] = self._surroundings.local(name, self.evaluate(self._locals[name], {}))
            finally:
                self._in_progress.pop()
        return self._local_values[name]

    def _traverse(self, value: Value, steps: tuple[Step, ...], scope: Scope) -> Value:
        while steps:
            step, steps = steps[0], steps[1:]
            if step.kind in ("splat", "attribute_splat"):
                reach = _splat_reach(step, steps)
                value = for_each_option(functools.partial(self._splat, steps[:reach], scope), value)
                steps = steps[reach:]
            else:
                value = for_each_option(values.index, value, self.evaluate(step.key, scope))
        return value

    def _splat(self, steps: tuple[Step, ...], scope: Scope, value: Value) -> Value:
        if isinstance(value, Unknown):
            return UNKNOWN
        if value is None:
            items = []
        elif isinstance(value, list):
            items = value
        else:
            items = [value]
        self.spend(len(items))
        return [self._traverse(item, steps, scope) for item in items]

    def truth(self, condition: Expression, scope: Scope) -> bool | None:
        """Whether a condition holds. None when only run time can tell."""
        verdict = for_each_option(to_bool, self.evaluate(condition, scope))
        if isinstance(verdict, bool):
            return verdict
        return None

    def _conditional(self, expression: nodes.Conditional, scope: Scope) -> Value:
        branches = (expression.if_true, expression.if_false)
        verdict = self.truth(expression.condition, scope)
        if verdict is None:
            self._doubts += 1
            return for_each_option(lambda branch: self.evaluate(branch, scope), values.OneOf(branches))
        if verdict:
            taken, other = branches
        else:
            other, taken = branches
        value = self.evaluate(taken, scope)
        if not self._could_be_converted(value):
            return value
        try:
            other_value = self.evaluate(other, scope)
        except LimitError:
            raise
        except HclError:
            return value
        return self._in_common_type(value, other_value)

    def _could_be_converted(self, value: Value) -> bool:
        """Whether the branch that is not taken could change this value's type."""
        return isinstance(value, values.Set) or any(isinstance(leaf, int | Fraction) for leaf in self._leaves(value))

    def _in_common_type(self, value: Value, other: Value) -> Value:
        if isinstance(value, values.Set):
            if isinstance(other, values.Set):
                return value
            return values.OneOf((value, list(value)))
        if not any(isinstance(leaf, str) for leaf in self._leaves(other)):
            return value
        if isinstance(value, list | dict):
            return values.one_of([value, _with_strings(value)])
        return values.to_string(value)

    def _leaves(self, value: Value) -> list[Value]:
        found = values.leaves(value)
        self.spend(len(found) - len(found) // budget.VISITED_ITEMS)  # a step each, with what the walk has charged
        return found

    def _loop(self, loop: nodes.For, collection: Value, scope: Scope) -> Value:
        results = []
        is_certain = not isinstance(collection, Unknown)
        if not collection:
            self._doubts += 1  # Nomad checks the condition even when there is nothing to loop over
        for member in values.pairs(collection):
            inner = {**scope, **loop.bindings(*member)}
            verdict = self.truth(loop.condition, inner)
            if verdict is False:
                continue
            if verdict is None:
                is_certain = False
            try:
                results.append((self.evaluate(loop.key, inner), self.evaluate(loop.value, inner)))
            except HclError as error:
                if is_certain or isinstance(error, LimitError):
                    raise
        if is_certain:
            return _loop_value(loop, results)
        return _uncertain_loop_value(loop, results)

    def arguments(self, call: nodes.Call, scope: Scope) -> list[Value] | None:
        """The values of a call's arguments. None when even their number is unknown."""
        arguments = [self.evaluate(argument, scope) for argument in call.arguments]
        if not call.expands_last:
            return arguments
        last = arguments.pop()
        if values.is_open(last):
            return None
        self._sized(last)
        return arguments + values.to_list(last)

    def _call(self, call: nodes.Call, scope: Scope) -> Value:
        if not self._surroundings:
            raise HclError("functions cannot be called here")
        if call.name in ("try", "can"):
            return self._attempt(call, scope)
        if call.name == "convert" and len(call.arguments) == 2:
            value = self.evaluate(call.arguments[0], scope)
            self._leaves(value)  # charges steps for its size
            return types.convert(value, call.arguments[1])
        arguments = self.arguments(call, scope)
        if arguments is None:
            return UNKNOWN
        if call.name in nodes.OUTSIDE_FUNCTIONS:
            return for_each_option(functools.partial(self._surroundings.call, call.name), *arguments)
        if call.name in FUNCTIONS:
            return self._apply(call.name, arguments)
        return UNKNOWN

    def _apply(self, name: str, arguments: list[Value]) -> Value:
        for argument in arguments:
            self._sized(argument)
        if name in ("length", "index") and arguments and isinstance(arguments[0], dict):
            self._doubts += 1  # these work on a map and fail on an object, which we do not tell apart
        return call_function(name, FUNCTIONS[name], arguments)

    def _attempt(self, call: nodes.Call, scope: Scope) -> Value:
        """`try` and `can`. What is not wholly known may yet fail, so the next argument stays possible."""
        if call.expands_last:
            return UNKNOWN
        possible = []
        for argument in call.arguments:
            doubts = self._doubts
            try:
                possible.append(self.evaluate(argument, scope))
            except LimitError:
                raise
            except HclError:
                continue
            cannot_fail = doubts == self._doubts and not any(map(values.is_open, self._leaves(possible[-1])))
            if cannot_fail:
                if call.name == "can":
                    return True
                break
        if call.name == "can":
            return UNKNOWN if possible else False
        if not possible:
            raise HclError("every argument of `try` fails")
        return values.one_of(possible)


def _steps_for(value: Value) -> int:
    if isinstance(value, str):
        return len(value) // budget.COPIED_CHARACTERS
    if isinstance(value, list | dict):
        return len(value)
    return 0


def call_function(name: str, function: Callable[..., Value], arguments: list[Value]) -> Value:
    """Calls a function of either dialect, and names it in any error."""
    try:
        _signature(function).bind(*arguments)
    except TypeError:
        raise HclError(f"`{name}` does not take {len(arguments)} argument(s)") from None

    def charged(*chosen: Value) -> Value:
        budget.charge(sum(map(_steps_for, chosen)))
        return function(*chosen)

    is_repeated = any(isinstance(argument, values.OneOf) for argument in arguments)
    try:
        return for_each_option(charged if is_repeated else function, *arguments)
    except HclError as error:
        raise type(error)(f"in `{name}`, {error.message}", hint=error.hint) from None


def _left_for_the_client(root: str, steps: tuple[Step, ...]) -> Value:
    """The text of a reference such as `attr.cpu.arch`, which Nomad leaves for the client to fill in."""
    names = [root]
    for step in steps:
        if step.kind != "attribute" or not isinstance(step.key, nodes.Literal):
            return UNKNOWN
        names.append(str(step.key.value))
    return "${" + ".".join(names) + "}"


def _loop_value(loop: nodes.For, results: list[tuple[Value, Value]]) -> Value:
    if loop.builds == "tuple":
        return [item for _, item in results]
    if loop.builds == "text":
        return values.concatenate([item for _, item in results])
    groups: dict[str, list[Value]] = {}
    for key, item in results:
        groups.setdefault(values.to_string(key), []).append(item)
    if loop.builds == "groups":
        return groups
    if len(groups) < len(results):
        raise HclError("two items of this `for` have the same key")
    return {key: item for key, (item,) in groups.items()}


def _uncertain_loop_value(loop: nodes.For, possible: list[tuple[Value, Value]]) -> Unknown:
    if loop.builds == "tuple":
        return Unknown(members=tuple((UNKNOWN, item) for _, item in possible))
    if loop.builds == "object":
        return Unknown(members=tuple(possible))
    return UNKNOWN


def _with_strings(value: Value) -> Value:
    if isinstance(value, dict):
        return {key: _with_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_strings, value))
    if isinstance(value, int | Fraction):
        return values.concatenate([value])
    return value


def _splat_reach(splat: Step, following: tuple[Step, ...]) -> int:
    """How many steps apply to each item: all of them after `[*]`, but only those with dots after `.*`."""
    if splat.kind == "attribute_splat":
        for position, step in enumerate(following):
            if step.kind not in ("attribute", "legacy_index"):
                return position
    return len(following)
