"""Says why the grammar could not take a term, and where the cause is."""

from collections.abc import Sequence

from nomad_ci.checks.gotemplate.nodes import Mistake, Term
from nomad_ci.checks.gotemplate.scan import OPENERS, WORDS

_KEYWORDS = frozenset(WORDS.values()) - {"CONSTANT"}


def explain(text: str, terms: Sequence[Term], position: int, left: str, right: str) -> Mistake:
    """`position` is that of the term, or their number if the text ended too soon."""
    end = f"`{left} end {right}`"
    if position == len(terms):
        opener = _without_an_end(text, terms, left)
        return Mistake(f"`{opener.value}` has no `end`", f"Add {end} where it should stop.", opener.offset)
    start = position
    while start and terms[start - 1].kind not in ("_CLOSE", "TEXT"):
        start -= 1
    action, term = terms[start:position], terms[position]
    if not action and term.kind in ("_END", "_ELSE", "_DEFINE"):
        return _misplaced(term, _still_open(terms[:position]), end)
    if action and action[0].kind == "_ELSE":
        if term.kind in ("IF", "WITH") and len(action) == 1:
            opener = _still_open(terms[:start])[-1]
            hint = f"Write `{left} else {right}{left} {term.value} … {right}`, and give that an `end` of its own."
            return Mistake(f"`else {term.value}` cannot continue `{opener.value}`", hint, term.offset)
        if len(action) == 1:
            return Mistake("`else` takes no value", "Write `else if` to test one.", term.offset)
    return _within_an_action(action, term, left, right)


def _misplaced(term: Term, blocks: Sequence[Term], end: str) -> Mistake:
    if term.kind == "_DEFINE":
        hint = f"Move it to the top level, or close the `{blocks[-1].value}` with {end}."
        return Mistake(f"`define` stands inside `{blocks[-1].value}`", hint, term.offset)
    if not blocks or blocks[-1].kind in ("_DEFINE", "_BLOCK"):
        hint = "Remove it, or an `end` before it that closes the block too soon."
        return Mistake(f"`{term.value}` belongs to no `if`, `with` or `range`", hint, term.offset)
    hint = f"Remove one, or add the {end} that is missing between them."
    return Mistake(f"`{blocks[-1].value}` has a second `else`", hint, term.offset)


def _within_an_action(before: Sequence[Term], term: Term, left: str, right: str) -> Mistake:
    first = before[0] if before else term
    parentheses = []
    for earlier in before:
        if earlier.kind == "_LEFT":
            parentheses.append(earlier)
        elif earlier.kind == "_RIGHT":
            parentheses.pop()
    offset = term.offset
    if first.kind in ("_END", "JUMP") and before:
        message, hint = f"`{first.value}` takes no value", f"Write `{left} {first.value} {right}`."
    elif first.kind in ("_DEFINE", "_TEMPLATE", "_BLOCK") and len(before) == 1:
        message, hint = f"`{first.value}` has no name in quotes", f'Write `{first.value} "name"`.'
    elif first.kind == "_DEFINE":
        message, hint = "`define` takes only a name", "Pass the value where `template` calls it."
    elif term.kind == "_CLOSE" and parentheses:
        message, hint, offset = "a `(` is never closed", "Add the `)`.", parentheses[-1].offset
    elif term.kind == "_RIGHT" and not parentheses:
        message, hint = "a `)` closes nothing", "Remove it, or add the `(`."
    elif term.kind == "_CLOSE" and not before:
        message, hint = "an action is empty", f'Remove it. To print a delimiter, write `{left} "{left}" {right}`.'
    elif term.kind in ("_CLOSE", "_RIGHT"):
        last = first if before[-1].kind == "STRING" else before[-1]
        message, hint = f"`{last.value}` has no value after it", "Add one, such as `.` or a call."
    elif term.kind == "_PIPE":
        message, hint = "a `|` has no command before it", "Remove it. For a logical or, write `or $a $b`."
    elif term.kind in _KEYWORDS:
        message = f"`{term.value}` stands in the middle of an action"
        hint = f"Give it an action of its own, or close the one before it with `{right}`."
    elif term.kind == "COMMA" and before[-1:] and before[-1].kind == "TARGET":
        message, hint = "an action declares too many variables", "`range` takes two, and anything else one."
    elif term.kind == "COMMA":
        message, hint = "an action has a stray `,`", "Separate arguments with spaces alone."
    else:
        message = "an action assigns where it cannot"
        hint = "Start the action with `$name :=` to assign. To compare, write `eq $a $b`."
    return Mistake(message, hint, offset)


def _pairs(terms: Sequence[Term]) -> tuple[list[tuple[Term, Term]], list[Term]]:
    """Each block that is closed, with its `end`, and those that are not."""
    closed, blocks, previous = [], [], ""
    for term in terms:
        if term.kind in OPENERS and previous != "_ELSE":
            blocks.append(term)
        elif term.kind == "_END":
            closed.append((blocks.pop(), term))
        previous = term.kind
    return closed, blocks


def _still_open(terms: Sequence[Term]) -> list[Term]:
    return _pairs(terms)[1]


def _without_an_end(text: str, terms: Sequence[Term], left: str) -> Term:
    """An inner block takes the `end` that was meant for the outer one, which only the indentation shows."""
    closed, blocks = _pairs(terms)
    outer = _indentation(text, blocks[-1], left)
    for opener, end in closed:
        if outer is not None and opener.offset > blocks[-1].offset:
            opened, ended = _indentation(text, opener, left), _indentation(text, end, left)
            if opened is not None and ended is not None and outer <= ended < opened:
                return opener
    return blocks[-1]


def _indentation(text: str, keyword: Term, left: str) -> int | None:
    """None unless the keyword's action starts its line."""
    line = text[max(0, keyword.offset - 200) : keyword.offset].rpartition("\n")[2]
    action = line.lstrip()
    if action.removeprefix(left).strip("- \t"):
        return None
    return len(line) - len(action)
