"""Follows the lines that an `env = true` template can write, through its branches and loops."""

from collections.abc import Iterable
from typing import NamedTuple

from nomad_ci.checks.gotemplate import envparse
from nomad_ci.checks.gotemplate.nodes import Body, Call, Control, Mistake, Pipeline, Term

# Past these we stop following a line, which keeps the work in step with the text's size.
_MOST_VERSIONS, _LONGEST_START = 8, 500


class Environment(NamedTuple):
    """The names that a template may set, or None if that cannot be told, and the lines that a client refuses."""

    names: frozenset[str] | None
    mistakes: list[Mistake]


class _Line(NamedTuple):
    """The start of a line, without its indentation. If it is cut, we cannot tell how it goes on."""

    text: str = ""
    offset: int = 0
    is_cut: bool = False


_BLANK, _UNKNOWN = _Line(), _Line(is_cut=True)
_IN_A_VALUE = _Line("#", is_cut=True)  # like a comment, it has nothing more to say


def environment(body: Body) -> Environment:
    walk = _Walk()
    walk.finish(walk.body(body, {_BLANK}, is_certain=True), is_certain=True)
    names = frozenset(walk.names) if walk.knows_names else None
    return Environment(names, [walk.mistakes[offset] for offset in sorted(walk.mistakes)])


class _Walk:
    """Carries every version of the line at hand. Some may never be written, so only a mistake in all counts."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.knows_names = True
        self.mistakes: dict[int, Mistake] = {}
        self._at_jumps: set[_Line] = set()

    def body(self, body: Body, lines: set[_Line], *, is_certain: bool) -> set[_Line]:
        for node in body:
            if isinstance(node, Term) and node.kind == "TEXT":
                lines = self._text(node, lines, is_certain)
            elif isinstance(node, Term):
                self._at_jumps |= self._loosened(lines)
            elif isinstance(node, Control):
                lines = self._control(node, lines)
            elif isinstance(node, Call) or (isinstance(node, Pipeline) and not node.targets):
                lines = self._cut(lines)
                if isinstance(node, Call) or _has_a_line_break(node):
                    self.knows_names = False
        return lines

    def finish(self, lines: set[_Line], *, is_certain: bool) -> None:
        self._judge(lines, is_certain, is_whole=True)
        for line in lines:
            self._note_name(line)

    def _text(self, text: Term, lines: set[_Line], is_certain: bool) -> set[_Line]:
        offset = text.offset
        for number, part in enumerate(text.value.split("\n")):
            if number:
                self.finish(lines, is_certain=is_certain)
                lines = {_BLANK}
            lines = {self._extended(line, part, offset) for line in lines}
            offset += len(part) + 1
        self._judge(lines, is_certain, is_whole=False)
        return lines

    def _extended(self, line: _Line, part: str, offset: int) -> _Line:
        if line.is_cut:
            return line
        if len(line.text) > _LONGEST_START:
            return self._cut([line]).pop()
        if line.text:
            return line._replace(text=line.text + part)
        start = part.lstrip(envparse.SPACE)
        return _Line(start, offset + len(part) - len(start)) if start else _BLANK

    def _control(self, control: Control, lines: set[_Line]) -> set[_Line]:
        if any(len(line.text) > _LONGEST_START for line in lines):
            lines = self._loosened(lines)
        after = set(self.body(control.otherwise, lines, is_certain=False))
        for keyword, _, body in control.branches:
            if keyword.kind == "RANGE":
                after |= self._loop(body, lines)
            else:
                after |= self.body(body, lines, is_certain=False)
        return after if len(after) <= _MOST_VERSIONS else self._loosened(after)

    def _loop(self, body: Body, lines: set[_Line]) -> set[_Line]:
        outer, self._at_jumps = self._at_jumps, set()
        before = self._loosened(lines)
        after = self._loosened(self.body(body, before, is_certain=False)) | self._at_jumps
        self._at_jumps = outer
        if _BLANK in after and _BLANK not in before:  # a second round starts a line with what the first put in a value
            self.knows_names = False
            after.add(_UNKNOWN)
        return after

    def _loosened(self, lines: set[_Line]) -> set[_Line]:
        return self._cut(lines - {_BLANK}) | (lines & {_BLANK})

    def _cut(self, lines: Iterable[_Line]) -> set[_Line]:
        cut = set()
        for line in lines:
            self._note_name(line)
            if line.text.startswith("#") or "=" in line.text:
                cut.add(_IN_A_VALUE)
            else:
                self.knows_names = False
                cut.add(_UNKNOWN)
        return cut

    def _note_name(self, line: _Line) -> None:
        if not line.text.startswith("#") and (name := envparse.name_in(line.text)):
            self.names.add(name)

    def _judge(self, lines: set[_Line], is_certain: bool, *, is_whole: bool) -> None:
        found = []
        for line in lines:
            if not line.text or line.text.startswith("#"):
                return
            mistake = envparse.mistake_in(line.text, line.offset, is_whole=is_whole)
            if not mistake:
                return
            found.append(mistake)
        first = min(found, key=lambda mistake: (mistake.offset, mistake.message))
        if is_certain or first.offset not in self.mistakes:
            self.mistakes[first.offset] = first._replace(stage="run" if is_certain else "branch")


def _has_a_line_break(pipeline: Pipeline) -> bool:
    heads = (operand.head for command in pipeline.commands for operand in command)
    return any(_has_a_line_break(head) if isinstance(head, Pipeline) else "\n" in head.value for head in heads)
