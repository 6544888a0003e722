"""The parts of a parsed Go template. Each offset counts characters from the start of its text."""

from typing import Literal, NamedTuple

# Plain tuples: a dataclass takes a millisecond to define, which every run with a template would pay.


class Term(NamedTuple):
    """One word, sign or run of text. A string's `value` has its escapes resolved, and a field's has no dot."""

    kind: str
    value: str
    offset: int


class Operand(NamedTuple):
    """A term or a pipeline in parentheses, and the fields that follow it. `.a.b` is the dot with two fields."""

    head: "Term | Pipeline"
    fields: tuple[Term, ...]

    def term(self, kind: str) -> Term | None:
        """The head, if it is of that kind."""
        if isinstance(self.head, Term) and self.head.kind == kind:
            return self.head
        return None


Command = tuple[Operand, ...]


class Pipeline(NamedTuple):
    """Commands joined by `|`, and the variables that take their result."""

    targets: tuple[Term, ...]
    signs: tuple[Term, ...]  # the one after each target: `,`, `:=` or `=`
    commands: tuple[Command, ...]

    @property
    def is_assignment(self) -> bool:
        return bool(self.signs) and self.signs[-1].value == "="


class Branch(NamedTuple):
    """An `if`, `with` or `range`, or an `else if` or `else with`, and what it runs."""

    keyword: Term
    pipeline: Pipeline
    body: "Body"


class Control(NamedTuple):
    """All from an `if`, `with` or `range` to its `end`."""

    branches: tuple[Branch, ...]
    otherwise: "Body"


class Definition(NamedTuple):
    """A named template."""

    name: Term
    body: "Body"


class Call(NamedTuple):
    """A `template` action, or a `block`, which also defines what it calls."""

    name: Term
    pipeline: Pipeline | None
    definition: Definition | None


# A term here is text, less what trim markers take, or `break` or `continue`.
Node = Term | Pipeline | Control | Definition | Call
Body = tuple[Node, ...]


class Mistake(NamedTuple):
    """What is wrong at one offset, and the fix.

    `stage` is when a client finds it: as it parses the text, on every run, or on a run that gets that far.
    No client minds a `limit`, which is ours.
    """

    message: str
    hint: str
    offset: int
    stage: Literal["parse", "run", "branch", "limit"] = "parse"


class TemplateError(Exception):
    """A text cannot be parsed."""

    def __init__(self, mistake: Mistake) -> None:
        super().__init__(mistake.message)
        self.mistake = mistake


def refusal(message: str, hint: str, offset: int) -> TemplateError:
    return TemplateError(Mistake(message, hint, offset))
