"""Finds the secrets in a text, following those that span lines."""

import re
from collections.abc import Iterator

from nomad_ci.secrecy.line_search import LineSearch
from nomad_ci.secrecy.names import NAME_CUES, Hint, hint_of
from nomad_ci.secrecy.settings import LABEL, Setting, bracket_steps, secret_settings
from nomad_ci.secrecy.shapes import Span, credential_spans
from nomad_ci.secrecy.values import is_reference, is_secret_value, looks_random

_MOST_FIELDS_IN_AN_ITEM = 12
_TEXT_OPENER = r"(?:[!&]\S+ +)?[|>][-+\d]{0,2}(?:\s++#.*)?"
_HEREDOC = r"""(?:\w+\(|"?\$\(cat )?<<[-~]?\s?["']?(\w+)["']?"""
_ITEM_MARGIN = r"[\s#]*+(?:-\s++|\{\s*+)?"
_CHILD_SETTING = r"""[\s{-]*+(?:"[^"]*+"\s*+[:=]|[\w.'-]++(?::(?:\s|$)|\s++[={]|=["']))|[\s\[\]{},]*+$|\s*+(?:\{\{|/)"""


class Scan:
    """One pass over a text. `spans` has what to hide, by line number."""

    def __init__(self, lines: list[str]) -> None:
        self.spans: dict[int, list[Span]] = {}
        self._lines = lines
        self._value_hints: dict[int, Hint] = {}
        self._among_secrets: set[int] = set()
        self._followed = 0  # blocks above this line are dealt with, so that nested ones cost nothing
        self._opaque: set[int] = set()

        search = LineSearch(lines)
        for number, span in credential_spans(search):
            self._hide(number, span)
        named = {number for number in search.numbers_with(NAME_CUES) if _has_telling_name(lines[number])}
        for number in named:
            self._pair_name_with_value(number)
        key_starts = search.numbers_with(["-----begin"])
        for number in range(len(lines)):
            is_of_interest = number in named or number in self._among_secrets or number in self._value_hints
            if (is_of_interest or number in key_starts) and number not in self._opaque:
                self._read(number)

    def _read(self, number: int) -> None:
        line = self._lines[number]
        for setting in secret_settings(line, number in self._among_secrets, self._value_hints.get(number, Hint.NONE)):
            is_opener = setting.end == len(line) and self._follow(number, setting)
            if not is_opener:
                self._hide(number, (setting.start, setting.end))
        if "-----END" not in line and re.search(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE", line):
            self._hide_until(number, r"-----END")
        self._hide_next_item(number)
        section = re.fullmatch(r"\s*+\[([\w.-]++)\]\s*+", line)
        if section and hint_of(section[1]) is Hint.SECRET:
            self._among_secrets.update(self._until(number, r"^\s*+\["))

    def _hide_next_item(self, number: int) -> None:
        """Hides a value that has its own line after `"--password",` or `"password":`, however it is indented."""
        flag = re.fullmatch(r"""\s*+(?:- ["']?|["'])(--?[\w.-]++|[\w.-]++(?=":))["']?[,:]?\s*+""", self._lines[number])
        if flag and number + 1 < len(self._lines):
            item = re.fullmatch(r"""\s*+(?:- |(?=["']))(?!["']?--?[a-zA-Z]|"\w++":)(.+)""", self._lines[number + 1])
            if item and is_secret_value(hint_of(flag[1]), item[1].strip("\"', ")):
                self._hide(number + 1, item.span(1))

    def _follow(self, number: int, setting: Setting) -> bool:
        """Deals with the rest of a value below. True if nothing is left to hide on this line."""
        line = self._lines[number]
        value = line[setting.start :].strip()
        if setting.hint is Hint.IF_RANDOM:
            return False
        if heredoc := re.fullmatch(_HEREDOC, value):
            self._hide_until(number, rf"^\s*+{heredoc[1]}\W*+$")
            return True
        if re.fullmatch(_TEXT_OPENER, value):
            for below in self._indented(number, setting):
                self._hide_whole(below)
            return True
        if quote := _unclosed_quote(value):
            last = self._hide_until(number, rf"(?<!\\){quote}")
            if last < len(self._lines):
                self._hide_whole(last, but_for=quote)
            self._hide(number, (setting.start + len(quote), len(line)))
            return True
        if re.search(r"(?:^|\S)\\$", value):
            last = self._hide_until(number, r"(?<!\\)$")
            if last < len(self._lines):
                self._hide_whole(last)
            return False
        if number >= self._followed:
            self._follow_nested(number, setting, value)
        return bool(re.fullmatch(r"(?:\[|&[a-z_-]+)?", value))

    def _follow_nested(self, number: int, setting: Setting, value: str) -> None:
        is_empty = bool(re.fullmatch(r"(?:&\S+)?\s*+(?:#.*)?", value))
        depth = sum(step for _, step in bracket_steps(self._lines[number], setting.column))
        is_bracketed = depth > 0 and (is_empty or bool(re.match(r"""\[(?:$|[\s"']|.*,$)""", value)))
        has_secret_fields = setting.hint is Hint.SECRET and (is_empty or is_bracketed)
        is_first = True
        for below in self._bracketed(number, depth) if is_bracketed else self._indented(number, setting, is_empty):
            line = self._lines[below]
            if is_comment := line.lstrip().startswith("#"):
                line = re.sub(r"^[\s#]+", lambda margin: " " * len(margin[0]), line)
            if re.match(_CHILD_SETTING, line) and not re.match(r"\s*+/[^/]", line):
                if has_secret_fields:
                    self._among_secrets.add(below)
                elif is_first and line.strip():
                    return
            elif not is_comment or self._lines[number].lstrip().startswith("#") or line.lstrip()[:1] in '"-':
                item = re.fullmatch(r"\s*+(?:- ++)?(.*)", line)
                if item and is_secret_value(setting.hint, item[1].rstrip(" ,").strip("\"'")):
                    self._hide(below, item.span(1))
            is_first = is_first and not line.strip()
            self._followed = below + 1

    def _pair_name_with_value(self, number: int) -> None:
        """Passes the hint of `name: DB_PASSWORD` to the `value:` of the same item, above or below."""
        label = re.match(rf"""({_ITEM_MARGIN})["']?{LABEL}""", self._lines[number])
        if not label or hint_of(label[2]) is Hint.NONE:
            return
        column, is_first_field = len(label[1]), bool(label[1].strip(" \t#"))
        for step in (1,) if is_first_field else (1, -1):
            for other, margin in self._sibling_fields(number, column, step):
                if re.match(r"""["']?[vV]alue\b""", self._lines[other][margin:]):
                    self._value_hints[other] = hint_of(label[2])

    def _sibling_fields(self, number: int, column: int, step: int) -> Iterator[tuple[int, int]]:
        fields = 0
        for other in range(number + step, min(max(number + step * 100, -1), len(self._lines)), step):
            line = self._lines[other]
            margin = re.match(_ITEM_MARGIN, line)
            if not margin or margin.end() == len(line) or margin.end() > column:
                continue
            starts_item = bool(margin[0].strip(" \t#"))
            if margin.end() < column or (starts_item and step == 1) or line.startswith(("[", "}"), column):
                if "#" not in margin[0]:
                    return
                continue
            yield other, column
            fields += 1
            if starts_item or fields == _MOST_FIELDS_IN_AN_ITEM:
                return

    def _indented(self, number: int, setting: Setting, takes_list: bool = False) -> Iterator[int]:
        """The lines that are indented under a setting. Under one that is commented out, they are comments too."""
        opener = self._lines[number]
        head = re.fullmatch(r"""([\s#-]*+)["']?""", opener[: setting.column])
        if not head:
            return
        column, margin = len(head[1]), " \t#" if "#" in head[1] else " \t"
        for below in range(number + 1, len(self._lines)):
            line = self._lines[below]
            text = line.lstrip(margin)
            indent = len(line) - len(text)
            is_item = takes_list and indent == column and text.startswith(("- ", "{{"))
            if text and (("#" in margin and "#" not in line[:indent]) or (indent <= column and not is_item)):
                return
            yield below

    def _bracketed(self, number: int, depth: int) -> Iterator[int]:
        for below in range(number + 1, len(self._lines)):
            yield below
            depth += sum(step for _, step in bracket_steps(self._lines[below]))
            if depth <= 0:
                return

    def _until(self, number: int, closer: str) -> range:
        end = number + 1
        while end < len(self._lines) and not re.search(closer, self._lines[end]):
            end += 1
        return range(number + 1, end)

    def _hide_until(self, number: int, closer: str) -> int:
        """Hides the lines before the one that closes a value, and returns that one's number."""
        body = self._until(number, closer)
        for below in body:
            self._hide_whole(below)
        if body.stop < len(self._lines) and (tail := re.match(r"\s*+(\w.*?)-----END", self._lines[body.stop])):
            self._hide(body.stop, tail.span(1))
        return body.stop

    def _hide_whole(self, number: int, but_for: str = "") -> None:
        line = self._lines[number].removesuffix(but_for)
        self._opaque.add(number)
        if not is_reference(line.strip()):
            self._hide(number, (len(line) - len(line.lstrip()), len(line)))

    def _hide(self, number: int, span: Span) -> None:
        if span[0] < span[1]:
            self.spans.setdefault(number, []).append(span)


def _has_telling_name(line: str) -> bool:
    # Without their numbers, numbered names share one entry in the cache.
    hint = max(map(hint_of, re.findall(r"[\w.-]+", re.sub(r"\d{3,}", "", line))), default=Hint.NONE)
    return hint > Hint.IF_RANDOM or (hint is Hint.IF_RANDOM and ("name" in line or looks_random(line)))


def _unclosed_quote(value: str) -> str | None:
    for quote in ('"""', "'''", '"', "'"):
        if value.startswith(quote):
            return None if re.search(rf"(?<!\\){quote}|{quote}$", value[len(quote) :]) else quote
    return None
