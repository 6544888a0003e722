"""Evaluates expressions as Terraform does, carrying unknown values through. The package says how to call it."""

import contextlib
import functools
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction

from nomad_ci.core import limits
from nomad_ci.core.problems import line_at, suggestion
from nomad_ci.hcl import budget, nodes, numbers, values
from nomad_ci.hcl.evaluate import Evaluator, Scope, call_function
from nomad_ci.hcl.nodes import Expression, HclError, LimitError, Step, UnsupportedError
from nomad_ci.hcl.reach import Certainty, Reached
from nomad_ci.hcl.values import UNKNOWN, Value, for_each_option
from nomad_ci.terraform import conversion, file_functions, hidden_calls, templates
from nomad_ci.terraform.functions import FUNCTIONS

_IMPURE = {
    **dict.fromkeys(("timestamp", "plantimestamp", "uuid", "bcrypt"), "gives another result at every run"),
    **dict.fromkeys(("abspath", "pathexpand"), "gives another result on every machine"),
}
# No text of the arguments comes through these as it was.
_SCRAMBLING = ("base64encode", "base64sha256", "base64sha512", "length", "md5", "sha1", "sha256", "sha512", "urlencode")
_WORK_IT_OUT = "Work the value out beforehand, and give it as a variable."
_BYTES_PER_STEP = 100


class TerraformEvaluator(Evaluator):
    """The evaluation of Terraform's expressions and templates, within one budget of steps.

    `on_file_call` hears of each call that reads files before it is made, even where its path is not known.
    `functions` adds to Terraform's, or replaces some.
    """

    def __init__(
        self,
        files: file_functions.Files,
        *,
        resolve: Callable[[str, str], Value] | None = None,
        on_file_call: Callable[[Reached], None] | None = None,
        functions: Mapping[str, Callable[..., Value]] | None = None,
    ) -> None:
        super().__init__()
        self._files, self._resolve, self._on_file_call = files, resolve, on_file_call
        self._functions = {**FUNCTIONS, **functions} if functions else FUNCTIONS
        self._certainty = Certainty.CERTAIN
        self._open_calls: list[nodes.Call] = []  # of `templatefile`, outermost first
        self._operands: list[Value] = []  # what the parts of the expression at hand have given so far

    def fill(self, template: Expression, variables: Scope) -> Value:
        """Fills a template, as `templatefile` does. Each name needs a value, even in a branch that is not taken."""
        for name, offset in templates.free_names(template).items():
            if name not in variables:
                hint = f"{suggestion(name, variables)}Give it one, or write `$${{` where `${{` is meant literally."
                raise HclError(f"the template has no value for `{name}`", offset, hint)
        return self.evaluate(template, variables)

    @contextlib.contextmanager
    def at_most(self, certainty: Certainty) -> Iterator[None]:
        """Lowers the certainty of the calls inside, for what may never be evaluated, or may fail."""
        before = self._certainty
        self._certainty = max(before, certainty)
        try:
            yield
        finally:
            self._certainty = before

    def _step(self, expression: Expression, scope: Scope) -> Value:
        outer, self._operands = self._operands, []
        try:
            value = super()._step(expression, scope)
            operands = self._operands
        finally:
            self._operands = outer
        if operands and (values.is_open(value) or self._is_partly_open_call(expression, value)):
            value = hidden_calls.marked_if_lost(value, _passed_on(expression, operands), self.spend)
        outer.append(value)
        return value

    def _is_partly_open_call(self, expression: Expression, value: Value) -> bool:
        is_collection = isinstance(expression, nodes.Call) and isinstance(value, list | dict)
        return is_collection and any(map(values.is_open, values.leaves(value)))

    def _traverse(self, value: Value, steps: tuple[Step, ...], scope: Scope) -> Value:
        """One step at a time, since a step into what is open, or by a key that is, can lose known text."""
        for position, step in enumerate(steps):
            if step.kind in ("splat", "attribute_splat"):
                result = super()._traverse(value, steps[position:], scope)
                return hidden_calls.marked_if_lost(result, [value], self.spend) if result is UNKNOWN else result
            key = self.evaluate(step.key, scope)
            member = for_each_option(values.index, value, key)
            is_unsure = isinstance(value, hidden_calls.Hiding) or (member is UNKNOWN and values.is_open(key))
            value = hidden_calls.marked_if_lost(member, [value], self.spend) if is_unsure else member
        return value

    def _evaluate(self, expression: Expression, scope: Scope) -> Value:
        value = super()._evaluate(expression, scope)
        if isinstance(value, str) and not value.isascii():
            budget.charge(len(value), per_step=budget.COMPARED_CHARACTERS)
            return unicodedata.normalize("NFC", value)
        return value

    def _reference(self, root: str, steps: tuple[Step, ...], scope: Scope) -> Value:
        if root in scope:
            return self._traverse(scope[root], steps, scope)
        if self._resolve and steps and isinstance(steps[0].key, nodes.Literal):
            return self._traverse(self._resolve(root, str(steps[0].key.value)), steps[1:], scope)
        raise HclError(f"`{root}` cannot be referred to here; a string needs quotes")

    def _splat(self, steps: tuple[Step, ...], scope: Scope, value: Value) -> Value:
        if isinstance(value, values.Unknown):
            self._traverse(UNKNOWN, steps, scope)  # a key may read a file
        items = super()._splat(steps, scope, value)
        if isinstance(value, values.List | values.Set):
            return values.List(items)
        return items

    def _operation(self, operation: nodes.Operation, scope: Scope) -> Value:
        symbol = operation.operator
        if symbol in ("&&", "||"):
            return self._logical(operation, scope)
        if len(operation.operands) == 1 or symbol not in ("==", "!=", *numbers.OPERATORS):
            return super()._operation(operation, scope)
        operands = [self.evaluate(operand, scope) for operand in operation.operands]
        if symbol in numbers.OPERATORS:
            return for_each_option(functools.partial(numbers.calculate, symbol), *operands)
        self._leaves(operands)  # charges steps for their size
        return for_each_option(lambda left, right: conversion.equal(left, right) == (symbol == "=="), *operands)

    def _logical(self, operation: nodes.Operation, scope: Scope) -> Value:
        """An operand that settles the result excuses an error in the other."""
        settling = operation.operator == "||"
        verdicts, errors = [], []
        for operand in operation.operands:
            try:
                with self.at_most(Certainty.POSSIBLE):
                    verdicts.append(self.truth(operand, scope))
            except LimitError:
                raise
            except HclError as error:
                errors.append(error)
            if settling in verdicts:
                return settling
        if None in verdicts:
            return UNKNOWN
        if errors:
            raise errors[0]
        return not settling

    def _conditional(self, expression: nodes.Conditional, scope: Scope) -> Value:
        taken, other = branches = (expression.if_true, expression.if_false)
        verdict = self.truth(expression.condition, scope)
        if verdict is None:
            self._doubts += 1
            with self.at_most(Certainty.POSSIBLE):
                either = for_each_option(lambda branch: self.evaluate(branch, scope), values.OneOf(branches))
            return values.one_of([either, *self._unified(list(values.options(either)))])
        if not verdict:
            other, taken = branches
        value = self.evaluate(taken, scope)
        if not isinstance(value, int | Fraction | list | dict):
            return value
        try:
            with self.at_most(Certainty.GUARDED):
                other_value = self.evaluate(other, scope)  # for its type alone
        except HclError as error:
            if type(error) is LimitError:
                raise
            return value
        return self._unified([value, other_value])[0]

    def _unified(self, results: list[Value]) -> list[Value]:
        """The results in a common type, if they have one.

        Terraform refuses results that have no type in common. No harm comes of taking them as they are.
        """
        self._leaves(results)
        try:
            return conversion.unify(results)
        except HclError:
            return results

    def _loop(self, loop: nodes.For, collection: Value, scope: Scope) -> Value:
        is_certain = not values.is_open(collection) and isinstance(loop.condition, nodes.Literal)
        with self.at_most(Certainty.CERTAIN if is_certain else Certainty.POSSIBLE):
            return super()._loop(loop, collection, scope)

    def _call(self, call: nodes.Call, scope: Scope) -> Value:
        name = call.name
        if name in ("try", "can") and not call.expands_last:
            with self.at_most(Certainty.GUARDED):
                return self._attempt(call, scope)
        if name not in self._functions and name not in file_functions.NAMES and name != "templatestring":
            raise _unsupported(call)
        arguments = self.arguments(call, scope)
        if name in self._functions:
            return UNKNOWN if arguments is None else self._apply(name, arguments)
        count = 2 if name in ("fileset", "templatefile", "templatestring") else 1
        if arguments is None:
            arguments = [UNKNOWN] * count
        if len(arguments) != count:
            raise HclError(f"`{name}` does not take {len(arguments)} argument(s)")
        if name == "templatestring":
            return for_each_option(functools.partial(self._fill_text, call, "the template"), *arguments)
        return self._file_call(call, name, arguments)

    def _apply(self, name: str, arguments: list[Value]) -> Value:
        given = self._leaves(arguments)
        self.spend(sum(len(leaf) for leaf in given if isinstance(leaf, str)) // _BYTES_PER_STEP)
        result = call_function(name, self._functions[name], arguments)
        if values.is_open(result) and name in FUNCTIONS and not any(map(values.is_open, given)):
            raise UnsupportedError(f"nomad-ci cannot work out `{name}` for these arguments", hint=_WORK_IT_OUT)
        return result

    def _file_call(self, call: nodes.Call, name: str, arguments: list[Value]) -> Value:
        self.spend(limits.STEPS_FOR_FILESET if name == "fileset" else limits.STEPS_FOR_FILE)
        if self._on_file_call:
            offset = (self._open_calls or [call])[0].offset
            self._on_file_call(Reached(nodes.Call(name, (), False, offset, offset), arguments, self._certainty))
        if name == "fileset":
            return for_each_option(lambda *texts: self._files.names(*map(values.to_string, texts)), *arguments)
        if name == "fileexists":
            return for_each_option(lambda path: self._files.exists(values.to_string(path)), *arguments)
        if name == "templatefile":
            # One path at a time, since too many combinations would be passed over with the files that they read.
            fill = functools.partial(self._fill_file, call)
            return for_each_option(lambda path: for_each_option(fill, path, arguments[1]), arguments[0])
        return for_each_option(functools.partial(self._read, name), *arguments)

    def _read(self, function: str, path: Value) -> Value:
        content = self._files.read(values.to_string(path))
        if content is None:
            return UNKNOWN
        self.spend(len(content) // _BYTES_PER_STEP)
        return file_functions.READERS[function](content)

    def _fill_file(self, call: nodes.Call, path: Value, variables: Value) -> Value:
        return self._fill_text(call, f"`{values.to_string(path)}`", self._read("file", path), variables)

    def _fill_text(self, call: nodes.Call, label: str, text: Value, variables: Value) -> Value:
        source = values.to_string(text)
        if len(self._open_calls) >= limits.TEMPLATE_DEPTH:
            message = f"templates call each other more than {limits.TEMPLATE_DEPTH} deep"
            raise LimitError(message, hint="Make sure that no template fills itself without end.")
        self.spend(len(source) // _BYTES_PER_STEP + source.count("{"))
        resolve, self._resolve = self._resolve, None  # a template sees only its own variables
        self._open_calls.append(call)
        try:
            template = templates.parse(source)
            if isinstance(variables, values.Unknown):
                variables = dict.fromkeys(templates.free_names(template), UNKNOWN)
            return self.fill(template, values.to_map(variables))
        except HclError as error:
            message = error.message
            if not error.names_template:  # the innermost template is the one to name
                message = f"at line {line_at(source, error.offset or 0)} of {label}: {message}"
            placed = type(error)(message, call.offset, error.hint)
            placed.names_template = True
            raise placed from None
        finally:
            self._open_calls.pop()
            self._resolve = resolve


def _passed_on(expression: Expression, operands: list[Value]) -> list[Value]:
    """The operands whose text can be in the result other than by way of a later operand."""
    match expression:
        case nodes.Call(name) if name in _SCRAMBLING:
            return []
        case nodes.Operation():
            return []
        case nodes.Conditional():
            return operands[1:]
        case nodes.For() if not values.is_open(operands[0]):
            return operands[1:]
        case nodes.Call("templatefile" | "templatestring") if len(operands) > 2 and not values.is_open(operands[1]):
            return operands[2:]
        case nodes.Traversal():
            return []  # `_traverse` has seen to it
    return operands


def _unsupported(call: nodes.Call) -> UnsupportedError:
    if call.name in _IMPURE:
        return UnsupportedError(f"`{call.name}` {_IMPURE[call.name]}", call.offset, _WORK_IT_OUT)
    hint = suggestion(call.name, [*FUNCTIONS, *file_functions.NAMES]) + _WORK_IT_OUT
    return UnsupportedError(f"nomad-ci has no function `{call.name}`", call.offset, hint)
