"""Finds the settings on one line whose names and values look secret, and where each value ends."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nomad_ci.secrecy.names import Hint, hint_among_secrets, hint_of
from nomad_ci.secrecy.values import is_secret_value

LABEL = r"""(?i:\b(?:name|key))["']?\s*+[:=]\s*+["']?([\w.-]++)"""

_ASSIGNS = r"""(?:\\?["'])?\]?[ \t]*+(?:=>|:=|\?=|[!=]=(?= ?["'])|=(?![=~] )|:(?!//|:))[ \t]*+"""
_SETTING = (
    rf"(?<![\w.-])(?P<name>[\w.-]++)(?:(?P<assigns>{_ASSIGNS})"
    r"""|(?P<tag>>)|(?P<listed>["'],\s*+(?=["'][^-]))|["']?[ \t]++)"""
)
_BEFORE_DIRECTIVE = r"[\s#;/]*+(?:(?:ENV|SetEnv|setenv|sentinel|(?i:config set))\s++)?"
_BEFORE_HEADER = r"""(?:[_-]header|header_up|_param|(?:^|[\s;{])set(?= +\$)|Header set)\s+[$"]?$"""
_ENGLISH_NAME = r"(?i)pass(?:word|phrase)?s?|secrets?|tokens?|credentials?|auth(?:orization)?"
_TEMPLATE = r"\{\{[^{}]*+\}\}|\$\{[^{}]*+\}"
_QUOTED = rf""""(?:{_TEMPLATE}|[^"\\]|\\.)*+"|'(?:[^']|'')*+\'"""
_VALUE_IN_QUOTES = rf'(?:{_QUOTED}|\\"[^"\\]*+\\")(?=$|[,;)\]}}>"](?!\w++$)|/>|\s(?!\s*+[+."\']))'
_LIST = rf"""\[(?:{_QUOTED}|[^\[\]"'])*+\](?=\s*+(?:$|[,}}#]))"""
_MAP_START = r"""\{(?!\{)\s*+(?:$|#|["']?[\w.-]++["']?\s*+[:=])"""
_FIRST_WORD = rf"""(?:{_TEMPLATE}|[^\s,;&"'}}\]])*+"""
_NEXT_SETTING = (
    r"""["'\]}]*+[,;]?\s*+$|\s++(?:#|//|; |\\$|--?\w|&&|\||[\w.]++=|[}\]])|;\s++[#}]"""
    r"""|["'\]}]*+[,;&]\s*+["'{]?[\w .-]{1,40}+["']?[=:]"""
)
_PROSE = r"(?i)(?=\(?[a-z]++[,.]? ).*?\b(?:the|an?|is|are|be|to|in|of|for|from|and|or|not|see|must|with|by|it|if)\b"


class Setting(NamedTuple):
    """A value to hide. It is empty, or runs to the end of the line, if it may go on below."""

    hint: Hint
    column: int  # of the name
    start: int
    end: int


def secret_settings(line: str, is_among_secrets: bool, value_hint: Hint) -> Iterator[Setting]:
    """`value_hint` is what a neighbouring `name:` line says about this line's `value:`."""
    labelled = _labelled_values(line)
    comment = re.search(r'(?:^|\s)(?:#|//)|^\s*+(?:;|-- |"?description\b)', line)
    secret_map_end = len(line) if is_among_secrets else 0
    done = quotes = counted = 0
    for found in re.finditer(_SETTING, line):
        name, column, start = found["name"], found.start(), found.end()
        hint = hint_among_secrets(name) if column < secret_map_end and found["assigns"] else hint_of(name)
        if name.lower() == "value":
            hint = max(hint, value_hint, labelled.get(column, Hint.NONE))
        is_comment = comment is not None and comment.start() < column
        if hint is Hint.NONE or column < done or not _is_setting(found, hint, is_comment):
            continue
        if re.compile(_MAP_START).match(line, start):
            if hint is Hint.SECRET and column >= secret_map_end:
                secret_map_end = _map_end(line, start)
                if secret_map_end == len(line):
                    yield Setting(hint, column, len(line), len(line))
            continue
        quotes += line.count('"', counted, start) - line.count('\\"', counted, start)
        counted = start
        start, done = _value_span(found, hint, is_in_string=quotes % 2 == 1)
        if start == len(line) or is_secret_value(hint, line[start:done]):
            yield Setting(hint, column, start, done)
    yield from _variable_default(line)


def _variable_default(line: str) -> Iterator[Setting]:
    """An HCL variable's name is its block's label."""
    variable = re.match(r'\s*+variable\s++"?([\w-]++)"?\s*+\{', line)
    if variable and (hint := hint_of(variable[1])):
        default = re.search(rf"\bdefault\s*+=\s*+((?:{_QUOTED}|[\w()]++)(?=\s*+}})|.+)", line)
        if default and is_secret_value(hint, default[1].strip('" ')):
            yield Setting(hint, 0, *default.span(1))
        elif "}" not in line and hint >= Hint.LIKELY:
            yield Setting(Hint.SECRET, 0, len(line), len(line))


def _before(found: re.Match[str]) -> str:
    return found.string[max(found.start() - 60, 0) : found.start()]


def _is_setting(found: re.Match[str], hint: Hint, is_comment: bool) -> bool:
    """Whether the name is given a value here, and is not part of an address, a template or a sentence."""
    name, assigns = found["name"], found["assigns"] or ""
    before, rest = _before(found), found.string[found.end() : found.end() + 100]
    if found["tag"]:
        return before.endswith("<")
    if found["listed"]:
        return name.startswith("-") or (hint is Hint.SECRET and before.endswith(("('", '("')))
    if is_comment and "=" not in assigns and re.match(_PROSE, rest):
        return False
    if assigns == ":" and rest:
        is_address = before.endswith(("/", ":", "@")) or "image" in before or re.match(r"v?\d+\.\d|latest", rest)
        return hint is Hint.SECRET and not is_address and not rest.startswith(("?", "-}"))
    if ":=" in assigns and before.endswith("$"):
        return rest.startswith(('"', "`"))
    if assigns:
        return True
    if name.startswith("-"):
        return not re.match(r"--?[a-zA-Z]|[|><&] ", rest)
    return bool(re.search(_BEFORE_HEADER, before)) or _is_directive(name, hint, before, rest, is_comment)


def _is_directive(name: str, hint: Hint, before: str, rest: str, is_comment: bool) -> bool:
    """Whether the line reads like `requirepass x`, or opens a block such as `tokens {`."""
    if not rest or not re.fullmatch(_BEFORE_DIRECTIVE, before) or re.fullmatch(r'"[^"]*" *\{\s*', rest):
        return False
    if re.match(_MAP_START, rest):
        return name.endswith("s")
    if re.fullmatch(_ENGLISH_NAME, name):
        is_heading = is_comment and re.fullmatch(r"[A-Za-z ,.:()/&#-]+", rest)
        return not is_heading and not re.match(_PROSE, rest)
    return hint is Hint.SECRET or (not is_comment and " " not in rest.strip())


def _value_span(found: re.Match[str], hint: Hint, is_in_string: bool) -> tuple[int, int]:
    """Runs to the end of the line when in doubt."""
    line, start = found.string, found.end()
    if is_in_string and re.compile(r'"(?:$|[\s,\])])').match(line, start):
        return start, start
    quoted = re.compile(_VALUE_IN_QUOTES).match(line, start)
    if quoted and not line.startswith(('"""', "'''"), start):
        width = 2 if line[start] == "\\" else 1
        return start + width, quoted.end() - width
    if line.startswith(('"', "'"), start):
        return start, len(line)
    for pattern in (_LIST, _unquoted_value(found, is_in_string)):
        if pattern and (value := re.compile(pattern).match(line, start)):
            return value.span()
    word = re.compile(rf"{_FIRST_WORD}(?={_NEXT_SETTING})").match(line, start)
    if word and word[0] and not is_secret_value(hint, word[0]):
        return word.span()
    return start, len(line)


def _unquoted_value(found: re.Match[str], is_in_string: bool) -> str | None:
    """A pattern for the value, if its surroundings tell where it ends."""
    before, assigns = _before(found), found["assigns"] or ""
    if found["tag"]:
        return r"(?!<!\[)[^<]*+(?=</|<\w)"
    if before.endswith(("?", "&")):  # a URL's query
        return rf"""(?:{_TEMPLATE}|(?!&[\w.-]{{1,40}}=|["'](?:$|[\s,;\]}}]))\S)*+"""
    if re.search(r"\w;$", before):  # a connection string
        return r"""(?!\{)(?:(?!;[\w ]{1,40}=|;?"(?:$|[\s,\]}])|;$).)*+"""
    if is_in_string:
        return rf'(?:{_TEMPLATE}|[^"\\]|\\.)*+(?="(?:$|[\s,;)\]}}]))'
    if found["name"].startswith("-") and before.strip(" \t-#"):  # an argument of a command
        return rf"""(?:{_TEMPLATE}|\$\([^()]*+\)|[^\s"'\\])++(?!\S)"""
    if not assigns and re.search(_BEFORE_HEADER, before):
        return r"[^;]++(?=;\s*+$|;\s++[#}])"
    if assigns.startswith('"'):  # JSON
        return r"-?\d++(?=\s*+[,}])"
    if assigns == ": " and re.search(r"\{(?:[^{}]*,)? ?$", before):  # YAML's flow style
        return rf"""(?:{_TEMPLATE}|[^,{{}}\[])++(?=, [\w-]++: |\}}(?:$|[,\]}}]))"""
    return None


def _labelled_values(line: str) -> dict[int, Hint]:
    """The hint for each `value` that has a `name` beside it in the same braces, by column."""
    hints: dict[int, Hint] = {}
    if "alue" in line:
        for item in re.finditer(rf"(?:\\.|{_QUOTED}|[^{{}}])++", line):
            hint = max(map(hint_of, re.findall(LABEL, item[0])), default=Hint.NONE)
            hints |= {item.start() + value.start(): hint for value in re.finditer(r"\b[vV]alue\b", item[0])}
    return hints


def bracket_steps(line: str, start: int = 0) -> Iterator[tuple[int, int]]:
    """The position of each bracket outside strings, with 1 if it opens and -1 if it closes."""
    for found in re.compile(rf"\\.|{_QUOTED}|(?<!\S)#.*|([\[{{])|([\]}}])").finditer(line, start):
        if found.lastindex:
            yield found.start(), 1 if found[1] else -1


def _map_end(line: str, start: int) -> int:
    depth = 0
    for position, step in bracket_steps(line, start):
        depth += step
        if depth == 0:
            return position
    return len(line)
