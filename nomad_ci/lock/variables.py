"""A job's variables, with Nomad's precedence: `-var`, then var files, then `NOMAD_VAR_*`, then the default."""

import functools
from collections.abc import Mapping, Sequence

from nomad_ci.core import disk
from nomad_ci.core.problems import failure, suggestion
from nomad_ci.hcl import json_syntax, parse, types
from nomad_ci.hcl.evaluate import Evaluator
from nomad_ci.hcl.nodes import Attribute, Call, Expression, HclError, walk
from nomad_ci.hcl.values import UNKNOWN, Value
from nomad_ci.lock import discovery
from nomad_ci.lock.model import Variable
from nomad_ci.lock.outline import Declaration, explained
from nomad_ci.lock.supplied import Supplied

VarFile = Mapping[str, Value] | None  # None: its content is not known yet, so it could set anything


@functools.lru_cache(maxsize=64)
def parse_var_file(path: str, content: bytes) -> tuple[str, list[Attribute]]:
    """A var file's text, and its `name = value` lines."""
    source = disk.decode(content, path)
    with explained("syntax", path, source):
        if discovery.is_json(source):
            file = json_syntax.parse_values(source)
        else:
            file = parse.parse(source)
        attributes = file.attributes()
        if len(attributes) < len(file.body):
            block = next(item for item in file.body if item not in attributes)
            raise HclError("a var file holds only `name = value` lines, not blocks", block.offset)
    return source, attributes


@functools.lru_cache(maxsize=64)
def calls_functions(path: str, content: bytes) -> bool:
    _, attributes = parse_var_file(path, content)
    return any(isinstance(node, Call) for attribute in attributes for node in walk(attribute))


@functools.lru_cache(maxsize=64)
def read_var_file(path: str, content: bytes) -> Mapping[str, Value]:
    """The values of a var file that calls no functions."""
    source, attributes = parse_var_file(path, content)
    with explained("syntax", path, source):
        evaluator = Evaluator()
        return {attribute.name: evaluator.evaluate(attribute.value, {}) for attribute in attributes}


def constraint_of(declaration: Declaration) -> Expression | None:
    if declaration.type or declaration.default is None:
        return declaration.type
    return types.inferred_type(Evaluator().evaluate(declaration.default, {}))


def constraint_if_sound(declaration: Declaration) -> Expression | None:
    """A variable's type. None if its default cannot be evaluated, which is for Nomad to report."""
    try:
        return constraint_of(declaration)
    except HclError:
        return None


class Variables:
    """The values of one job's variables, each worked out on first use. `consulted` names those that were asked for."""

    def __init__(
        self,
        declared: Mapping[str, Declaration],
        overrides: Mapping[str, str],
        files: Sequence[VarFile],
        supplied: Supplied,
    ) -> None:
        self.declared = declared
        self.consulted: set[str] = set()
        self._overrides, self._files, self._supplied = overrides, files, supplied
        self._environment = supplied.environment
        self._values: dict[str, Value] = {}

    def summary(self) -> dict[str, Variable]:
        summary = {}
        for name, declaration in self.declared.items():
            is_set = name in self._overrides or any(name in file for file in self._files if file)
            has_value = is_set or declaration.default is not None
            summary[name] = Variable(has_value, takes_environment=not is_set)
        return summary

    def value(self, name: str) -> Value:
        if name not in self.declared:
            hint = f"{suggestion(name, self.declared)}A variable must be declared in a `variable` block."
            raise HclError(f"there is no variable `{name}`", hint=hint)
        self.consulted.add(name)
        if name not in self._values:
            constraint = constraint_of(self.declared[name])
            try:
                value = types.convert(self._given(name, constraint), constraint)
            except HclError as error:
                message = f"the value of `var.{name}` does not fit its type"
                raise type(error)(message, self.declared[name].offset, "Correct its value or its `type`.") from None
            self._values[name] = self.as_seen(name, value)
        return self._values[name]

    def as_seen(self, name: str, value: Value) -> Value:
        """The value of a variable or a local, as this analysis may see it."""
        if self._supplied.concealer:
            return self._supplied.concealer.value(name, value)
        return value

    def _given(self, name: str, constraint: Expression | None) -> Value:
        if name in self._overrides:
            return _from_text(self._overrides[name], constraint)
        for file in reversed(self._files):
            if file is None:
                return UNKNOWN
            if name in file:
                return file[name]
        if name in self._environment:
            return _from_text(self._environment[name], constraint)
        default = self.declared[name].default
        if default is None:
            return UNKNOWN
        return Evaluator().evaluate(default, {})


def takes_text(constraint: Expression | None) -> bool:
    return constraint is None or types.type_name(constraint) in ("string", "number")


def _from_text(text: str, constraint: Expression | None) -> Value:
    if takes_text(constraint):
        return text
    return Evaluator().evaluate(parse.parse_expression(text), {})


def is_expression(name: str, text: str, declaration: Declaration, jobspec: str) -> bool:
    """Whether a secret `--var` is HCL, as Nomad's `-var` would take it, rather than text.

    Where text would fit the variable too, a value that is not HCL stays text: a password needs no quotes.
    """
    constraint = constraint_if_sound(declaration)
    if takes_text(constraint):
        return False
    kind = types.type_name(constraint)
    if kind in ("any", "bool"):
        return _fits_as_expression(text, constraint)
    try:
        parse.parse_expression(text)
    except HclError:
        message = f"the value of `--var {name}` is not an HCL expression, which a variable of type `{kind}` needs"
        hint = """Write a list as '["a", "b"]' and a map as '{a = "b"}', with the single quotes for the shell."""
        raise failure("render", message, hint, jobspec) from None
    return True


def _fits_as_expression(text: str, constraint: Expression | None) -> bool:
    try:
        types.convert(_from_text(text, constraint), constraint)
    except HclError:
        return False
    return True
