"""Marks an unknown value that was made from text with a file call, such as `trimspace` of a partly known text.

Nomad may yet make that call once the template is filled, and the lock can no longer see which file it reads.
"""

import re
from collections.abc import Callable, Iterator

from nomad_ci.hcl.values import OneOf, Unknown, Value

# Nomad's functions, with as much of the arguments as tells one call from another.
_FILE_CALL = re.compile(r"\bfile(?:base64|exists|set)?\s*\([^)]{0,200}")
_CHARACTERS_PER_STEP = 100

Spend = Callable[[int], None]


class Hiding(Unknown):
    """An unknown value whose gaps may hold a file call."""


def marked_if_lost(result: Value, operands: list[Value], spend: Spend) -> Value:
    """The result, marked if the operands hold a call that it does not show."""
    given = list(_pieces(operands, spend))
    if any(isinstance(piece, Hiding) for piece in given):
        return _marked(result)
    calls = {call for piece in given if isinstance(piece, str) for call in _FILE_CALL.findall(piece)}
    if not calls:
        return result
    shown = "\0".join(piece for piece in _pieces(result, spend) if isinstance(piece, str))
    spend(len(calls) * len(shown) // _CHARACTERS_PER_STEP**2)
    return result if all(call in shown for call in calls) else _marked(result)


def _pieces(value: Value, spend: Spend) -> Iterator[Value]:
    """All that is inside a value, with the known parts of what is open."""
    pending = [value]
    while pending:
        item = pending.pop()
        spend(1 + (len(item) // _CHARACTERS_PER_STEP if isinstance(item, str) else 0))
        yield item
        if isinstance(item, Unknown):
            pending += [*filter(None, item.parts), *(item.members or ())]
        elif isinstance(item, OneOf):
            pending += item.options
        elif isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, list | tuple):
            pending += item


def _marked(value: Value) -> Value:
    if type(value) is Unknown:
        return Hiding(value.parts, value.members)
    if isinstance(value, OneOf):
        return OneOf(tuple(map(_marked, value.options)))
    if isinstance(value, dict):
        return type(value)({key: _marked(item) for key, item in value.items()})
    if isinstance(value, list):
        return type(value)(map(_marked, value))
    return value
