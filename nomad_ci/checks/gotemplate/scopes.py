"""The mistakes that a grammar cannot see: in variables, named templates, `break` and the stages of a pipeline."""

from nomad_ci.checks.gotemplate.nodes import Body, Call, Control, Definition, Mistake, Pipeline, Term
from nomad_ci.checks.gotemplate.scan import CONSTANTS
from nomad_ci.checks.gotemplate.variables import Variables
from nomad_ci.core import limits
from nomad_ci.core.problems import suggestion


def mistakes(body: Body) -> list[Mistake]:
    walk = _Walk()
    walk.body(body, is_certain=True, in_loop=False)
    defined = {"": not _is_empty(body)}  # the whole text is a template too, with no name
    for name, inner in walk.definitions:
        if defined.get(name.value) and not _is_empty(inner):
            walk.found.append(Mistake("two templates have the same name", "Rename or remove one.", name.offset))
        defined[name.value] = defined.get(name.value) or not _is_empty(inner)
    for name, is_certain in walk.calls:
        if name.value not in defined:
            hint = "Add a `define` of that name to this text: one `template` block cannot see another's."
            message = "`template` calls a name that nothing defines"
            walk.found.append(Mistake(message, hint, name.offset, "run" if is_certain else "branch"))
    return sorted(walk.found, key=lambda mistake: mistake.offset)


def _is_empty(body: Body) -> bool:
    nodes = (node for node in body if not isinstance(node, Definition))
    return all(isinstance(node, Term) and not node.value.strip() for node in nodes)


class _Walk:
    """Go's parser lets a variable be used in more places than it has a value in, so there are two scopes."""

    def __init__(self) -> None:
        self.found: list[Mistake] = []
        self.definitions: list[Definition] = []
        self.calls: list[tuple[Term, bool]] = []
        self._parsed, self._set = Variables[bool](), Variables[bool]()
        self._reported: set[tuple[str, bool, bool]] = set()

    def body(self, body: Body, *, is_certain: bool, in_loop: bool) -> None:
        for node in body:
            if isinstance(node, Pipeline):
                self._pipeline(node, is_certain)
            elif isinstance(node, Control):
                self._control(node, is_certain, in_loop)
            elif isinstance(node, Definition):
                self._definition(node)
            elif isinstance(node, Call):
                self.calls.append((node.name, is_certain))
                if node.pipeline:
                    self._pipeline(node.pipeline, is_certain)
                if node.definition:
                    self._definition(node.definition)
            elif node.kind == "JUMP" and not in_loop:
                hint = "Move it into the loop's body, or remove it."
                self.found.append(Mistake(f"`{node.value}` stands outside any `range`", hint, node.offset))

    def _definition(self, definition: Definition) -> None:
        self.definitions.append(definition)
        outer = self._parsed, self._set
        self._parsed, self._set = Variables[bool](), Variables[bool]()
        self.body(definition.body, is_certain=False, in_loop=False)
        self._parsed, self._set = outer

    def _control(self, control: Control, is_certain: bool, in_loop: bool) -> None:
        parsed_before, set_before = self._parsed.mark(), self._set.mark()
        for keyword, pipeline, body in control.branches:
            is_range = keyword.kind == "RANGE"
            self._pipeline(pipeline, is_certain, is_range=is_range)
            is_certain, set_outside = False, self._set.mark()
            self.body(body, is_certain=False, in_loop=in_loop or is_range)
            self._set.forget_since(set_outside)
        self.body(control.otherwise, is_certain=False, in_loop=in_loop)
        self._parsed.forget_since(parsed_before)
        self._set.forget_since(set_before)

    def _pipeline(self, pipeline: Pipeline, is_certain: bool, *, is_range: bool = False) -> None:
        self._check_shape(pipeline, is_range)
        for target in pipeline.targets:
            self._parsed.declare(target.value, True)
        for command in pipeline.commands:
            name = command[0].term("NAME")
            stops_early = name is not None and name.value in ("and", "or")
            for position, (head, _) in enumerate(command):
                is_reached = is_certain and not (stops_early and position > 1)
                if isinstance(head, Pipeline):
                    self._pipeline(head, is_reached)
                elif head.kind == "VARIABLE":
                    self._use(head, is_reached)
        for target in pipeline.targets:
            if pipeline.is_assignment:
                self._use(target, is_certain)
            else:
                self._set.declare(target.value, True)

    def _check_shape(self, pipeline: Pipeline, is_range: bool) -> None:
        signs = pipeline.signs
        if signs and signs[0].value == ",":
            if not is_range:
                hint = "Declare one. To separate arguments, use spaces alone."
                self.found.append(Mistake("only `range` can declare two variables", hint, signs[0].offset))
            elif len(signs) == 1 and not pipeline.commands[0][0].term("VARIABLE"):
                hint = "Write `range $key, $value := …`."
                self.found.append(Mistake("`range` has no second variable after its `,`", hint, signs[0].offset))
        for command in pipeline.commands[1:]:
            head, fields = command[0]
            if isinstance(head, Term) and head.kind in CONSTANTS and not fields:
                hint = "Put a function after the `|`. For a default, write `or VALUE DEFAULT`."
                self.found.append(Mistake("a `|` leads into a value, which cannot be called", hint, head.offset))

    def _use(self, variable: Term, is_certain: bool) -> None:
        name = variable.value
        if name == "$" or self._set.get(name):
            return
        is_parsed = bool(self._parsed.get(name))
        key = (name, is_parsed, is_parsed and is_certain)
        if key in self._reported:
            return
        self._reported.add(key)
        if is_parsed:
            hint = f"Declare it first, with `{name} := …`, outside any branch that this is not in."
            message = f"`{name}` has no value yet"
            self.found.append(Mistake(message, hint, variable.offset, "run" if is_certain else "branch"))
        elif self._parsed.was_ever_declared(name):
            hint = f'A variable lasts until its block\'s `end`. Put `{name} := ""` before the block, and use `=` in it.'
            self.found.append(Mistake(f"`{name}` is used outside the block that declares it", hint, variable.offset))
        else:
            hint = f"Declare it first, with `{name} := …`."
            if len(self._reported) <= limits.GO_TEMPLATE_FINDINGS and len(name) < 100:
                hint = suggestion(name, [known for known in self._parsed.latest(100) if len(known) < 100]) + hint
            self.found.append(Mistake(f"`{name}` is not declared", hint, variable.offset))
