"""One line of an `env = true` template's output, by the rules of HashiCorp's go-envparse."""

import re

from nomad_ci.checks.gotemplate.nodes import Mistake

# What Go trims. Python's own list has four more.
SPACE = " \t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))

_NAME = re.compile(r"(?:export (?=.))?+([A-Za-z_][A-Za-z0-9_./]*+)?")
_HEX = "[0-9a-fA-F]"
_SURROGATE = f"[dD][89a-fA-F]{_HEX}{{2}}"  # half of a pair
_IN_DOUBLE = rf'(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?:{_SURROGATE}\\u|(?!{_SURROGATE})){_HEX}{{4}})*+'
_IN_SINGLE = r"[^'\x00-\x1f]*+"
_VALUE = re.compile(rf"""(?:[^"'#\x00-\x1f]|"{_IN_DOUBLE}"|'{_IN_SINGLE}')*+("{_IN_DOUBLE}|'{_IN_SINGLE})?""")


def name_in(line: str) -> str | None:
    """The name that a line sets, if it has come as far as its `=`."""
    name, separator, _ = line.partition("=")
    return name.strip(SPACE).removeprefix("export ") if separator else None


def mistake_in(line: str, offset: int, *, is_whole: bool) -> Mistake | None:
    """For a line that is neither blank nor a comment. Of the start of one, only what no ending could mend.

    A message quotes no value, and no line that may be the rest of one: either can be a secret.
    """
    written, separator, value = line.partition("=")
    name = written.strip(SPACE)
    found = _NAME.match(name)
    assert found
    rest = name[found.end() :]
    if found[1] and re.match(r":(\s|$)", rest):
        message = f"`{found[1]}` is followed by `:` in place of `=`"
        return Mistake(message, f"Write `{found[1]}=…`: this is not YAML.", offset)
    if not separator and (is_whole or rest):
        hint = "Write `NAME=value` on one line, or start a comment with `#`. In double quotes, `\\n` is a line break."
        return Mistake("a line does not start with `NAME=`", hint, offset)
    if not separator:
        return None
    if not name:
        return Mistake("a line has no name before its `=`", "Write `NAME=value`.", offset)
    if rest:
        hint = "A name starts with a letter or `_`, and goes on with those, digits, `.` and `/`."
        shown = rest[0] if rest[0].isprintable() and rest[0] not in "` " else f"U+{ord(rest[0]):04X}"
        what = "a space" if rest[0] == " " else f"`{shown}`"
        return Mistake(f"a name has {what} where that is not allowed", hint, offset)
    return _mistake_in_value(name_in(line) or name, value.strip(SPACE), offset, is_whole)


def _mistake_in_value(name: str, value: str, offset: int, is_whole: bool) -> Mistake | None:
    found = _VALUE.match(value)
    assert found
    rest = value[found.end() :]
    if rest and rest[0] < " ":
        hint = "Use spaces, or an escape such as `\\t` in double quotes."
        return Mistake(f"the value of `{name}` has a tab or another control character", hint, offset)
    if not found[1] or not is_whole:
        return None
    if rest:
        hint = "Double the backslash, or put the value in single quotes."
        return Mistake(f"the value of `{name}` has a backslash that starts no escape", hint, offset)
    hint = "Close it on the same line, or put the value in the other kind of quotes."
    return Mistake(f"the value of `{name}` has a `{found[1][0]}` that is never closed", hint, offset)
