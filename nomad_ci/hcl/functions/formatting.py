"""`format` and `formatlist`. A dialect can give its own way of writing one verb."""

import re
from collections.abc import Callable
from decimal import Decimal

from nomad_ci.hcl import budget, numbers, values
from nomad_ci.hcl.functions.encoding import jsonencode
from nomad_ci.hcl.functions.strings import characters_of
from nomad_ci.hcl.nodes import HclError
from nomad_ci.hcl.values import List, Number, Undecidable, Value, to_string

_VERB = re.compile(r"%([-0+ #]*)([0-9]{0,6})(?:\.([0-9]*))?(?:\[([0-9]{1,6})\])?(.?)", re.DOTALL)
_PRECISION_DIGITS = 3

WriteVerb = Callable[[re.Match[str], Value], Value]


def format_text(write: WriteVerb, template: Value, *arguments: Value) -> Value:
    text = to_string(template)
    budget.charge(text.count("%") + len(text) // budget.COPIED_CHARACTERS)
    pieces = []
    start = position = used = size = 0  # `position` is that of the argument which the last verb took, from 1
    for verb in _VERB.finditer(text):
        pieces.append(text[start : verb.start()])
        start = verb.end()
        if verb[0] == "%%":
            pieces.append("%")
            continue
        position = int(verb[4] or position + 1)
        if not 0 < position <= len(arguments):
            raise HclError("the format needs more arguments")
        used = max(used, position)
        pieces.append(values.for_each_option(write, verb, arguments[position - 1]))
        if isinstance(pieces[-1], str):
            budget.charge(len(pieces[-1]), per_step=budget.COPIED_CHARACTERS)
            size += len(pieces[-1])
            values.check_length(size)
    if used < len(arguments):
        raise HclError("the format does not use all its arguments")
    return values.concatenate([*pieces, text[start:]])


def format_list(write: WriteVerb, template: Value, *arguments: Value) -> List:
    if any(map(values.is_open, arguments)):
        raise Undecidable
    lengths = {len(argument) for argument in arguments if isinstance(argument, list)}
    if len(lengths) > 1:
        raise HclError("the lists must have one length")
    rows, size = List(), 0
    for row in range(max(lengths, default=1)):
        items = [argument[row] if isinstance(argument, list) else argument for argument in arguments]
        rows.append(format_text(write, template, *items))
        if isinstance(rows[-1], str):
            size += len(rows[-1])
            values.check_length(size)
    return rows


def write_verb(verb: re.Match[str], argument: Value) -> Value:
    """The text that one verb, such as `%05d`, makes of its argument."""
    flags, width, precision, _, letter = verb.groups()
    if len(precision or "") > _PRECISION_DIGITS:
        raise HclError("the format has a verb that does not exist")
    if verb[0] == "%s":
        return values.concatenate([argument])
    if letter in ("d", "b", "o", "x", "X"):
        if precision is not None or "#" in flags:
            raise Undecidable
        whole = values.to_integer(argument)
        return _padded_number(format(abs(whole), letter), whole < 0, flags, int(width or 0))
    if letter == "f":
        number = values.to_number(argument)
        places = 6 if precision is None else int(precision or 0)
        return _padded_number(_fixed_point(max(number, -number), places), number < 0, flags, int(width or 0))
    if letter == "t":
        return to_string(values.to_bool(argument))
    if letter == "v":
        return _padded(_in_default_form(argument, as_json="#" in flags), flags, int(width or 0))
    if letter in ("s", "q"):
        text = to_string(argument)
        if int(precision or 0):
            text = "".join(characters_of(text)[: int(precision)])
        return _padded(jsonencode(text) if letter == "q" else text, flags, int(width or 0))
    if letter in ("e", "E", "g", "G"):
        raise Undecidable
    raise HclError("the format has a verb that does not exist")


def _in_default_form(value: Value, *, as_json: bool) -> str:
    if as_json or not (isinstance(value, str) or values.is_number(value)):
        return jsonencode(value)
    if isinstance(value, str):
        return value
    number = Decimal(to_string(value))
    if -4 <= number.adjusted() < 6:
        return to_string(value)
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    mantissa = f"{digits[0]}.{digits[1:]}".rstrip(".")
    return f"{'-' if value < 0 else ''}{mantissa}e{number.adjusted():+03d}"


def _fixed_point(number: Number, places: int) -> str:
    digits = str(round(numbers.binary(number) * 10**places)).zfill(places + 1)
    if not places:
        return digits
    return f"{digits[:-places]}.{digits[-places:]}"


def _padded_number(digits: str, is_negative: bool, flags: str, width: int) -> str:
    sign = "-" if is_negative else next((flag for flag in "+ " if flag in flags), "")
    if "-" in flags:
        return (sign + digits).ljust(width)
    if "0" in flags:
        return sign + digits.zfill(width - len(sign))
    return (sign + digits).rjust(width)


def _padded(text: str, flags: str, width: int) -> str:
    if not width:
        return text
    padding = ("0" if "0" in flags else " ") * (width - len(characters_of(text)))
    if "-" in flags:
        return text + padding
    return padding + text
