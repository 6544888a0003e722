"""Fills a template in each way that run-time values could steer it, and notes where every line came from."""

import bisect
import collections
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nomad_ci.core import limits
from nomad_ci.hcl import nodes, values
from nomad_ci.hcl.evaluate import Scope
from nomad_ci.hcl.nodes import Expression, HclError, LimitError
from nomad_ci.hcl.reach import Certainty
from nomad_ci.hcl.values import Value
from nomad_ci.terraform import gaps, hidden_calls, templates

if TYPE_CHECKING:  # a plain jobspec is a `Variant` too, and is spared Terraform's functions
    from nomad_ci.terraform.evaluator import TerraformEvaluator

FILE_CALL = re.compile(r"file\w*\s*\(")
_CHARACTERS_PER_STEP = 100


@dataclass(frozen=True)
class Variant:
    """One way of filling a template. It is exact if no run-time value steered it or left a gap in it."""

    text: str
    lines: tuple[int, ...] = ()  # the template's line for each line of the text; none if they are the same
    is_exact: bool = True
    hidden_call_line: int | None = None  # of the template, where a gap may hold a call that reads a file

    def source_line(self, line: int) -> int:
        """The template's line that a line of the text came from."""
        if not self.lines:
            return line
        return self.lines[min(line, len(self.lines)) - 1]

    @property
    def may_hide_files(self) -> bool:
        """Whether it has both gaps and calls that read files."""
        return gaps.is_in(self.text) and FILE_CALL.search(self.text) is not None


def variants(evaluator: "TerraformEvaluator", source: str, template: Expression, scope: Scope) -> Iterator[Variant]:
    """Each way of filling a template.

    Those that differ least from the first come first. One that fails cannot be the one that a deploy gets.
    """
    line_ends = [found.start() for found in re.finditer("\n", source)]
    pending: collections.deque[list[int]] = collections.deque([[]])
    errors, has_any = [], False
    while pending:
        decided = pending.popleft()
        run = _Run(evaluator, line_ends, decided)
        try:
            with evaluator.at_most(Certainty.POSSIBLE if decided else Certainty.CERTAIN):
                run.write(template, scope)
        except LimitError:
            raise
        except HclError as error:
            errors.append(error)
        else:
            has_any = True
            yield run.variant()
        for position in range(len(decided), len(run.taken)):
            evaluator.spend(position + run.counts[position])
            pending += [[*run.taken[:position], other] for other in range(1, run.counts[position])]
    if not has_any:
        raise errors[0]


class _Run:
    """One filling. Where only run time can choose, it takes the options in `decided`, and after those the first."""

    def __init__(self, evaluator: "TerraformEvaluator", line_ends: list[int], decided: list[int]) -> None:
        self._evaluator, self._line_ends, self._decided = evaluator, line_ends, decided
        self.taken: list[int] = []
        self.counts: list[int] = []
        self._answers: dict[object, int] = {}
        self._pieces: list[str] = []
        self._lines: list[int] = []
        self._line = 1  # of the template
        self._is_line_blank = True
        self._size = self._gaps = 0
        self._hidden_call_line: int | None = None

    def variant(self) -> Variant:
        text = unicodedata.normalize("NFC", "".join(self._pieces))
        is_exact = not self._gaps and not self.taken
        return Variant(text, tuple(self._lines or [1]), is_exact, self._hidden_call_line)

    def write(self, part: Expression, scope: Scope) -> None:
        self._evaluator.spend(limits.STEPS_FOR_TEMPLATE_PART)
        try:
            self._write(part, scope)
        except HclError as error:
            if error.offset is None:
                error.offset = self._line_ends[self._line - 2] + 1 if self._line > 1 else 0
            raise

    def _write(self, part: Expression, scope: Scope) -> None:
        match part:
            case nodes.Literal(str(text), int(offset)):
                self._line = bisect.bisect_left(self._line_ends, offset) + 1
                self._add(text, is_written_out=True)
            case nodes.Template():
                for inner in part.parts:
                    self.write(inner, scope)
            case nodes.Conditional() if _is_text(part.if_true) and _is_text(part.if_false):
                verdict = self._evaluator.truth(part.condition, scope)
                if verdict is None:
                    verdict = self._choose(part.condition, scope, (True, False))
                self.write(part.if_true if verdict else part.if_false, scope)
            case nodes.For("text"):
                self._loop(part, scope)
            case _:
                self._interpolate(self._value(part, scope))

    def _loop(self, loop: nodes.For, scope: Scope) -> None:
        collection = self._value(loop.collection, scope)
        members = values.pairs(collection)
        if isinstance(collection, values.Unknown):
            members = self._choose(loop.collection, scope, (members, []))
        for member in members:
            self.write(loop.value, {**scope, **loop.bindings(*member)})

    def _value(self, expression: Expression, scope: Scope) -> Value:
        with self._evaluator.at_most(Certainty.POSSIBLE if self.taken else Certainty.CERTAIN):
            value = self._evaluator.evaluate(expression, scope)
        if isinstance(value, values.OneOf):
            value = self._choose(expression, scope, value.options)
        if isinstance(value, hidden_calls.Hiding):
            self._hidden_call_line = self._hidden_call_line or self._line
        return value

    def _choose(self, question: Expression, scope: Scope, options: Sequence[Value]) -> Value:
        """The same question, about the same values, has the same answer wherever it is asked."""
        subjects = tuple(_sameness(scope[name]) for name in templates.free_names(question))
        key = (nodes.wording(question), subjects, type(options[0]), len(options))
        if key not in self._answers:
            position = len(self.taken)
            self.taken.append(self._decided[position] if position < len(self._decided) else 0)
            self.counts.append(len(options))
            self._answers[key] = self.taken[-1]
        return options[self._answers[key]]

    def _interpolate(self, value: Value) -> None:
        for piece in value.parts if isinstance(value, values.Unknown) else [values.to_string(value)]:
            if piece is None:
                self._gaps += 1
                piece = gaps.numbered(self._gaps)
            self._add(piece, is_written_out=False)

    def _add(self, text: str, *, is_written_out: bool) -> None:
        self._size += len(text)
        values.check_length(self._size)
        self._evaluator.spend(len(text) // _CHARACTERS_PER_STEP)
        self._pieces.append(text)
        first, *others = text.split("\n")
        if self._is_line_blank:  # a line belongs where its first word was written
            self._lines[-1:] = [self._line]
        if is_written_out:
            self._lines += range(self._line + 1, self._line + len(others) + 1)
            self._line += len(others)
        else:
            self._lines += [self._line] * len(others)
        if others:
            self._is_line_blank = not others[-1].strip()
        elif first.strip():
            self._is_line_blank = False


def _is_text(branch: Expression) -> bool:
    return isinstance(branch, nodes.Template) or (isinstance(branch, nodes.Literal) and isinstance(branch.value, str))


def _sameness(value: Value) -> object:
    """A key for one value. Many unknown values share the one `UNKNOWN`, so that equals no other."""
    if value is values.UNKNOWN:
        return object()
    return _Identical(value)


@dataclass(frozen=True, eq=False)
class _Identical:
    """A key that equals another only for the very same value, which it keeps alive."""

    value: Value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identical) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)
