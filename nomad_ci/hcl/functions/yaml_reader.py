"""`yamldecode`."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from nomad_ci.core import limits
from nomad_ci.hcl import budget, values
from nomad_ci.hcl.nodes import HclError, LimitError
from nomad_ci.hcl.values import UNKNOWN, Undecidable, Value

UNTAGGED = "untagged"
STRING_TAG = "tag:yaml.org,2002:str"
_STEPS_FOR_AN_EVENT = 5
_CHARACTERS_PER_STEP = 5
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_OCTAL_OR_HEX = re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+")
_INFINITE_OR_BINARY = re.compile(r"[-+]?\.(inf|Inf|INF)|\.[0-9]+[pP][-+]?[0-9]+")
_DATE = re.compile(r"([0-9]{4})-([0-9]{1,2})-([0-9]{1,2})(.*)", re.DOTALL)
_CLOCK = r"([0-9]{1,2}):([0-9]{1,2}):([0-9]{1,2})(?:[.,][0-9]+)?"
_TIME_WITH_ZONE = re.compile(rf"[Tt]{_CLOCK}(?:Z|([-+])([0-9]{{2}}):([0-9]{{2}}))")
_TIME_IN_UTC = re.compile(rf" +{_CLOCK}")


def _spellings(words: str, value: Value) -> dict[str, Value]:
    return {spelling: value for word in words.split() for spelling in (word, word.title(), word.upper())}


WORDS = {
    **_spellings("y yes on true", True),
    **_spellings("n no off false", False),
    **_spellings("null ~", None),
    "": None,
}

IsCertain = Callable[[Any], bool]  # takes one of PyYAML's nodes


class _Reading(NamedTuple):
    """What came of reading a document, and the steps that it took."""

    value: Value
    error: HclError | Undecidable | None
    steps: int


def read(text: str, is_certain: IsCertain = lambda node: True) -> Value:
    """The value of one document. A node that the dialect is not certain of gives an unknown value.

    An evaluation pays for a document once, and pays the same whether or not another has read it before.
    """
    payer = budget.current() or budget.Budget()
    reading = payer.paid_for.get((text, is_certain))
    if not isinstance(reading, _Reading):
        reading = payer.paid_for[text, is_certain] = _reading(text, is_certain)
        payer.spend(reading.steps)
    if isinstance(reading.error, HclError):
        raise type(reading.error)(reading.error.message, hint=reading.error.hint)
    if reading.error:
        raise Undecidable
    return reading.value


@functools.lru_cache(maxsize=16)
def _reading(text: str, is_certain: IsCertain) -> _Reading:
    own = budget.Budget()
    try:
        with own.in_use():
            return _Reading(_document(text, is_certain), None, own.spent)
    except (HclError, Undecidable) as error:
        return _Reading(None, error.with_traceback(None), own.spent)


def _document(text: str, is_certain: IsCertain) -> Value:
    import yaml

    budget.charge(len(text), per_step=_CHARACTERS_PER_STEP)

    class Loader(yaml.BaseLoader):
        def get_event(self) -> Any:
            budget.charge(_STEPS_FOR_AN_EVENT)
            return super().get_event()  # type: ignore[no-untyped-call]

        def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
            return UNTAGGED

    try:
        root = yaml.compose(text, Loader)
    except yaml.YAMLError:
        raise HclError("the text is not one valid YAML document") from None
    if root is None:
        raise HclError("the text holds no YAML document")
    return _value(root, iter(range(limits.COLLECTION_ITEMS)), is_certain)


def _value(node: Any, allowance: Iterator[int], is_certain: IsCertain) -> Value:
    if next(allowance, None) is None:
        raise LimitError(f"the YAML has more than {limits.COLLECTION_ITEMS:,} values")
    budget.charge(1 + len(node.value) // budget.COPIED_CHARACTERS)  # an alias has it read again
    if not is_certain(node):
        return UNKNOWN
    if node.id == "scalar":
        return _scalar(node)
    if node.tag != UNTAGGED:
        raise Undecidable
    if node.id == "sequence":
        return [_value(item, allowance, is_certain) for item in node.value]
    mapping: dict[str, Value] = {}
    for key, item in node.value:
        if key.value == "<<" and not key.style:
            mapping |= _merged(_value(item, allowance, is_certain))
        else:
            value = _value(item, allowance, is_certain)
            name = values.to_string(_value(key, allowance, is_certain))
            mapping[name] = value
    return mapping


def _merged(value: Value) -> dict[str, Value]:
    if not isinstance(value, dict):
        raise Undecidable
    return value


def _scalar(node: Any) -> Value:
    if node.tag == STRING_TAG:
        return node.value
    if node.tag != UNTAGGED:
        raise Undecidable
    if node.style in ("'", '"'):
        return node.value
    value = _unquoted_scalar(node.value)
    if node.style and value is not None:  # a block is read like plain text, and then made a string again
        return values.to_string(value)
    return value


def _unquoted_scalar(text: str) -> Value:
    if _DECIMAL.fullmatch(text):
        return values.parse_number(text)
    if _OCTAL_OR_HEX.fullmatch(text):
        if int(text, 0) >= 2**64:
            raise HclError("the YAML has an octal or hexadecimal number of more than 64 bits")
        return int(text, 0)
    if text in (".nan", ".NaN", ".NAN"):
        raise HclError("the YAML has a `.nan`, which is not a number")
    if _INFINITE_OR_BINARY.fullmatch(text):
        raise Undecidable
    return _timestamp(text) or WORDS.get(text, text)


def _timestamp(text: str) -> str | None:
    """A date or a time in RFC 3339's form, to the second. None for other text, and for a day that does not exist."""
    import calendar  # it is slow to import, and few documents have a date

    date = _DATE.fullmatch(text)
    if not date:
        return None
    year, month, day = map(int, date.groups()[:3])
    if not 1 <= month <= 12 or not 1 <= day <= calendar.monthrange(year, month)[1]:
        return None
    time = _time_of_day(date[4])
    if not time:
        return None
    return f"{year:04}-{month:02}-{day:02}T{time}"


def _time_of_day(text: str) -> str | None:
    """From what follows a date."""
    if not text:
        return "00:00:00Z"
    found = _TIME_WITH_ZONE.fullmatch(text) or _TIME_IN_UTC.fullmatch(text)
    if not found:
        return None
    hour, minute, second = map(int, found.groups()[:3])
    if hour > 23 or minute > 59 or second > 59:
        return None
    zone = "Z"
    if found.lastindex == 6:
        if int(found[5]) > 24 or int(found[6]) > 60:
            return None
        if offset := int(found[5]) * 60 + int(found[6]):
            zone = f"{found[4]}{offset // 60:02}:{offset % 60:02}"
    return f"{hour:02}:{minute:02}:{second:02}{zone}"
