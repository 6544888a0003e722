"""The functions that a template calls, with what, and which keys of a Nomad Variable it prints."""

from typing import NamedTuple

from nomad_ci.checks.gotemplate.nodes import Body, Call, Command, Control, Definition, Operand, Pipeline, Term
from nomad_ci.checks.gotemplate.variables import Variables

_METHODS = frozenset({"Keys", "Values", "Tuples", "Metadata", "Parent", "ItemsMap"})
# With one of these in an action, a missing key may be just what its author allowed for.
_GUARDS = frozenset({
    "and", "or", "not", "eq", "ne", "len", "sprig_default", "sprig_coalesce", "sprig_empty", "sprig_ternary",
    "sprig_all", "sprig_any", "sprig_compact",
})  # fmt: skip


class Use(NamedTuple):
    """One call of a function."""

    function: Term
    arguments: tuple[Term | None, ...]  # None for any but a literal string; what is piped in comes last
    is_certain: bool
    conditions: int  # how many it stands under
    keys: list[tuple[str, int]]


class _Place(NamedTuple):
    """What holds at one point of the walk."""

    is_certain: bool
    conditions: int = 0
    dot: Use | None = None


# What an operand comes to, as far as we follow it: a literal string, or the result of a `nomadVar`.
_Value = Term | Use | None


def uses(body: Body) -> list[Use]:
    walk = _Walk()
    walk.define(body)
    walk.template(body, is_certain=True)
    while walk.called:
        for definition in walk.definitions.pop(walk.called.pop(), ()):
            walk.template(definition, is_certain=True)
    for definitions in walk.definitions.values():
        for definition in definitions:
            walk.template(definition, is_certain=False)
    return sorted(walk.found, key=lambda use: use.function.offset)


class _Walk:
    def __init__(self) -> None:
        self.found: list[Use] = []
        self.definitions: dict[str, list[Body]] = {}
        self.called: list[str] = []  # the named templates that always run
        self._variables = Variables[Use | None]()
        self._keys: list[tuple[Use, Term]] = []  # of the action at hand

    def define(self, body: Body) -> None:
        for node in body:
            definition = node.definition if isinstance(node, Call) else node
            if isinstance(definition, Definition):
                self.definitions.setdefault(definition.name.value, []).append(definition.body)
                self.define(definition.body)
            elif isinstance(node, Control):
                for inner in (*(branch.body for branch in node.branches), node.otherwise):
                    self.define(inner)

    def template(self, body: Body, *, is_certain: bool) -> None:
        self._variables = Variables()
        self._body(body, _Place(is_certain))

    def _body(self, body: Body, place: _Place) -> None:
        for node in body:
            if isinstance(node, Pipeline):
                self._action(node, place)
            elif isinstance(node, Control):
                self._control(node, place)
            elif isinstance(node, Call):
                if node.pipeline:
                    self._pipeline(node.pipeline, place)
                if place.is_certain:
                    self.called.append(node.name.value)

    def _action(self, pipeline: Pipeline, place: _Place) -> None:
        self._keys, first = [], len(self.found)
        self._pipeline(pipeline, place)
        if pipeline.targets or any(use.function.value in _GUARDS for use in self.found[first:]):
            return
        for use, key in self._keys:
            if use.conditions == place.conditions:
                use.keys.append((key.value, key.offset))

    def _control(self, control: Control, place: _Place) -> None:
        outside = self._variables.mark()
        for keyword, pipeline, body in control.branches:
            is_range = keyword.kind == "RANGE"
            value = self._pipeline(pipeline, place, is_range=is_range)
            variable = value if isinstance(value, Use) and not is_range else None
            # A Variable that exists is never empty, so a test of one is no condition.
            conditions = place.conditions if variable else place.conditions + 1
            inside = self._variables.mark()
            self._body(body, _Place(False, conditions, place.dot if keyword.kind == "IF" else variable))
            self._variables.forget_since(inside)
            place = _Place(False, place.conditions + 1, place.dot)
        self._body(control.otherwise, place)
        self._variables.forget_since(outside)

    def _pipeline(self, pipeline: Pipeline, place: _Place, *, is_range: bool = False) -> _Value:
        piped: tuple[_Value, ...] = ()
        for command in pipeline.commands:
            piped = (self._command(command, piped, place),)
        [value] = piped
        for target in pipeline.targets:
            if pipeline.is_assignment:
                self._variables.assign(target.value, None)
            else:
                self._variables.declare(target.value, value if isinstance(value, Use) and not is_range else None)
        return value

    def _command(self, command: Command, piped: tuple[_Value, ...], place: _Place) -> _Value:
        function = None if command[0].fields else command[0].term("NAME")
        arguments, reached = [], place
        for operand in command[1:]:
            arguments.append(self._operand(operand, reached))
            if function and function.value in ("and", "or"):
                reached = place._replace(is_certain=False)
        arguments += piped
        if function:
            return self._call(function, arguments, place)
        value = self._operand(command[0], place)
        return None if arguments else value

    def _call(self, function: Term, arguments: list[_Value], place: _Place) -> _Value:
        strings = tuple(argument if isinstance(argument, Term) else None for argument in arguments)
        use = Use(function, strings, place.is_certain, place.conditions, [])
        self.found.append(use)
        if function.value == "index" and len(arguments) == 2 and isinstance(arguments[0], Use) and strings[1]:
            self._keys.append((arguments[0], strings[1]))
        return use if function.value == "nomadVar" else None

    def _operand(self, operand: Operand, place: _Place) -> _Value:
        head, fields = operand
        value: _Value = None
        if isinstance(head, Pipeline):
            value = self._pipeline(head, place)
        elif head.kind == "NAME":
            value = self._call(head, [], place)
        elif head.kind == "STRING":
            value = head
        elif head.kind == "DOT":
            value = place.dot
        elif head.kind == "VARIABLE":
            value = self._variables.get(head.value)
        if not fields:
            return value
        if isinstance(value, Use) and fields[0].value not in _METHODS:
            self._keys.append((value, fields[0]))
        return None
