"""Terraform's `yamlencode`. A job changes with each byte of it, so quoting and folding follow Terraform's."""

import re

from nomad_ci.hcl import budget, values
from nomad_ci.hcl.values import Undecidable, Value

_WIDTH = 80
_LONGEST_KEY = 128
_PRINTABLE = "\x20-\x7e\xa0-\u2027\u202a-\ud7ff\ue000-\ufefe\uff00-\ufffd"
_NEEDS_ESCAPE = re.compile(rf'[^{_PRINTABLE}]|["\\]')
_UNFIT_FOR_A_BLOCK = re.compile(rf"[^\n{_PRINTABLE}]| \n| \Z")
_ESCAPES = dict(zip('\0\a\b\t\n\v\f\r\x1b"\\\x85\u2028\u2029', '0abtnvfre"\\NLP', strict=True))


def write(value: Value) -> str:
    values.check_length(sum(len(leaf) for leaf in values.leaves(value) if isinstance(leaf, str)))
    if isinstance(value, list | dict) and value:
        return _collection(value, 0)
    text = _scalar(value, 0, 2)
    if isinstance(value, str | list | dict):
        return text
    return f"{text}...\n"


def _collection(value: Value, indent: int) -> str:
    """A list or a map as YAML. Its first line comes without indentation, since it may follow a dash."""
    budget.charge(len(value))
    if isinstance(value, list):
        entries = [_item(item, indent) for item in value]
    else:
        entries = [_member(key, item, indent) for key, item in values.pairs(value)]
    return (" " * indent).join(entries)


def _item(item: Value, indent: int) -> str:
    if isinstance(item, list | dict) and item:
        return "- " + _collection(item, indent + 2)
    return "- " + _scalar(item, indent + 2, indent + 2)


def _member(key: str, item: Value, indent: int) -> str:
    if len(key.encode(errors="replace")) > _LONGEST_KEY or re.search("[\n\r\x85\u2028\u2029]", key):
        raise Undecidable
    start = f'"{_escaped(key)}":'
    if isinstance(item, list | dict) and item:
        inner = indent + 2 if isinstance(item, dict) else indent
        return f"{start}\n{' ' * inner}{_collection(item, inner)}"
    return f"{start} {_scalar(item, indent + len(start) + 1, indent + 2)}"


def _scalar(value: Value, column: int, indent: int) -> str:
    if isinstance(value, list):
        return "[]\n"
    if isinstance(value, dict):
        return "{}\n"
    if value is None:
        return "null\n"
    if not isinstance(value, str):
        return f"{values.to_string(value)}\n"
    budget.charge(len(value), per_step=budget.SCANNED_CHARACTERS)
    if "\n" in value and not _UNFIT_FOR_A_BLOCK.search(value):
        return _block(value, indent)
    return _quoted(value, column, indent)


def _block(text: str, indent: int) -> str:
    header = "|2" if text[0] in " \n" else "|"
    if not text.endswith("\n"):
        header += "-"
    elif text == "\n" or text.endswith("\n\n"):
        header += "+"
    lines = [" " * indent + line if line else "" for line in text.removesuffix("\n").split("\n")]
    return "\n".join([header, *lines, ""])


def _quoted(text: str, column: int, indent: int) -> str:
    """Past the width, a line is folded at its next space."""
    budget.charge(text.count(" "))
    pieces = ['"']
    column += 1
    for run in re.finditer(r" +|[^ ]+", text):
        piece = _escaped(run[0])
        if piece[0] == " " and column > _WIDTH and 0 < run.start() < len(text) - 1:
            piece = " " * indent + ("\\" + piece[1:] if piece[1:] else "")
            pieces.append("\n")
            column = 0
        pieces.append(piece)
        column += len(piece)
    return "".join(pieces) + '"\n'


def _escaped(text: str) -> str:
    return _NEEDS_ESCAPE.sub(_escape, text)


def _escape(found: re.Match[str]) -> str:
    point = ord(found[0])
    if found[0] in _ESCAPES:
        return "\\" + _ESCAPES[found[0]]
    if point <= 0xFF:
        return f"\\x{point:02X}"
    if point <= 0xFFFF:
        return f"\\u{point:04X}"
    return f"\\U{point:08X}"
