"""Cuts a Go template into terms. The delimiters vary and spaces matter, so no fixed table of patterns could."""

import re

from nomad_ci.checks.gotemplate import literals
from nomad_ci.checks.gotemplate.nodes import Mistake, TemplateError, Term, refusal
from nomad_ci.core import limits

CONSTANTS = frozenset({"STRING", "CONSTANT", "DOT"})
OPERAND_STARTS = CONSTANTS | {"NAME", "VARIABLE", "TARGET", "FIELD", "_LEFT"}
OPENERS = frozenset({"IF", "WITH", "RANGE", "_DEFINE", "_BLOCK"})
WORDS = {
    "if": "IF", "with": "WITH", "range": "RANGE", "else": "_ELSE", "end": "_END", "define": "_DEFINE",
    "template": "_TEMPLATE", "block": "_BLOCK", "break": "JUMP", "continue": "JUMP",
    "true": "CONSTANT", "false": "CONSTANT", "nil": "CONSTANT",
}  # fmt: skip

_OPERAND_ENDS = CONSTANTS | {"NAME", "VARIABLE", "FIELD", "LINK", "_RIGHT"}
_SIGNS = {"|": "_PIPE", "(": "_LEFT", ")": "_RIGHT", ",": "COMMA", "=": "ASSIGN", ":=": "ASSIGN"}
_SPACE = " \t\r\n"
_TRIM_BEFORE = tuple(f"-{space}" for space in _SPACE)
_SPACES = re.compile(r"[ \t\r\n]*")
_WORD = re.compile(r"[$.]?\w*")
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"|`[^`]*+`' r"|'(?:[^'\\\n]|\\.)*+'")
_NUMBER = (
    r"[+-]?(?:0[xX][0-9a-fA-F_]*+(?:\.[0-9a-fA-F_]*+)?(?:[pP][+-]?[0-9_]*+)?|0[oO][0-7_]*+|0[bB][01_]*+"
    r"|[0-9_]*+(?:\.[0-9_]*+)?(?:[eE][+-]?[0-9_]*+)?)i?"
)
_NO_OPERATORS = "Go templates have functions in place of operators, as in `eq $a 1`, `add $a 1` and `index $a 0`."


class Scanner:
    """One pass over one text. After a mistake, `terms` holds those that came before it."""

    def __init__(self, text: str, left: str, right: str) -> None:
        self.terms: list[Term] = []
        self._text, self._left, self._right = text, left, right
        self._trimming_ends = tuple(f"{space}-{right}" for space in _SPACE)
        self._depth = 0

    def scan(self) -> None:
        text, position = self._text, 0
        while (start := text.find(self._left, position)) >= 0:
            inside = start + len(self._left)
            before = text[position:start]
            if text.startswith(_TRIM_BEFORE, inside):
                before, inside = before.rstrip(_SPACE), inside + 2
            if before:
                self._add("TEXT", before, position)
            if text.startswith("/*", inside):
                position = self._comment(inside)
            else:
                position = self._action(start, inside)
        if position < len(text):
            self._add("TEXT", text[position:], position)

    def _add(self, kind: str, value: str, offset: int) -> None:
        if len(self.terms) == limits.GO_TEMPLATE_TOKENS:
            raise too_much(f"has over {limits.GO_TEMPLATE_TOKENS:,} words and signs in its actions", offset)
        self.terms.append(Term(kind, value, offset))

    def _after_spaces(self, position: int) -> int:
        return _end_of(_SPACES, self._text, position)

    def _after_delimiter(self, position: int) -> int | None:
        """Where the text goes on, if the action ends here."""
        if self._text.startswith(self._trimming_ends, position):
            return self._after_spaces(position + 2 + len(self._right))
        if self._text.startswith(self._right, position):
            return position + len(self._right)
        return None

    def _comment(self, start: int) -> int:
        end = self._text.find("*/", start + 2)
        if end < 0:
            raise refusal("a comment is never closed", f"End it with `*/{self._right}`.", start)
        after = self._after_delimiter(end + 2)
        if after is None:
            hint = f"Write `*/{self._right}` or `*/ -{self._right}`, with nothing else between."
            raise refusal("a comment does not end at its delimiter", hint, end)
        return after

    def _action(self, start: int, position: int) -> int:
        text, first = self._text, len(self.terms)
        touches = ""  # the kind of the operand that ends right here
        while (after := self._after_delimiter(position)) is None:
            if position == len(text):
                raise self._unclosed(start)
            if text[position] in _SPACE:
                position, touches = self._after_spaces(position), ""
                if text.startswith(self._trimming_ends, position - 1):
                    position -= 1
                continue
            kind, value, end = self._term(start, position)
            if touches and kind in OPERAND_STARTS:
                kind = _joined(touches, kind, position)
            is_name = len(self.terms) == first + 1 and self.terms[-1].kind in ("_TEMPLATE", "_BLOCK")
            touches = kind if kind in _OPERAND_ENDS and not is_name else ""
            self._nest(kind, position, is_first=len(self.terms) == first)
            self._add(kind, value, position)
            position = end
        self._add("_CLOSE", self._right, position)
        return after

    def _nest(self, kind: str, offset: int, *, is_first: bool) -> None:
        if kind == "_LEFT" or (kind in OPENERS and is_first):
            self._depth += 1
        elif kind in ("_RIGHT", "_END"):
            self._depth -= 1
        if self._depth > limits.GO_TEMPLATE_NESTING:
            raise too_much(f"nests blocks and parentheses over {limits.GO_TEMPLATE_NESTING} deep", offset)

    def _term(self, start: int, position: int) -> tuple[str, str, int]:
        """The kind, value and end of the term at `position`, in the action that opens at `start`."""
        text = self._text
        character, pair = text[position], text[position : position + 2]
        sign = pair if pair == ":=" else character
        if sign in _SIGNS:
            return _SIGNS[sign], sign, position + len(sign)
        if character in "\"`'":
            return self._string(position)
        if pair == "/*":
            hint = f"Write `{self._left}/*` or `{self._left}- /*`, with nothing else between."
            raise refusal("a comment does not start at its delimiter", hint, position)
        if character in "+-0123456789" or (character == "." and "0" <= pair[1:] <= "9"):
            return self._number(position)
        if character in "$." or _is_in_words(character):
            return self._word(start, position)
        raise self._stray(start, position)

    def _string(self, position: int) -> tuple[str, str, int]:
        found = _STRING.match(self._text, position)
        if not found:
            hint = "Add the closing quote. Only a string in backquotes can span lines."
            raise refusal("a string is never closed", hint, position)
        value = literals.unquoted(found[0], position)
        if found[0][0] != "'":
            return "STRING", value, found.end()
        if len(value) != 1:
            raise refusal("single quotes are for exactly one character", "Put a string in double quotes.", position)
        return "CONSTANT", found[0], found.end()

    def _number(self, position: int) -> tuple[str, str, int]:
        text, pattern = self._text, re.compile(_NUMBER)
        end = _end_of(pattern, text, position)
        real = text[position:end]
        if real == "-":
            hint = f"To trim spaces, write `{self._left}- ` or ` -{self._right}`, with the space. To subtract, call "
            raise refusal("a `-` is neither a trim marker nor part of a number", f"{hint}`subtract`.", position)
        if text.startswith(("+", "-"), end):
            middle, end = end, _end_of(pattern, text, end)
            is_sound = text[end - 1] == "i" and literals.is_float(real) and literals.is_float(text[middle : end - 1])
        else:
            is_sound = literals.is_number(real)
        if not is_sound or _is_in_words(text[end : end + 1]):
            hint = _NO_OPERATORS if real == "+" else "Correct it, or put it in double quotes if it is text."
            raise refusal("an action has a number that Go cannot read", hint, position)
        return "CONSTANT", text[position:end], end

    def _word(self, start: int, position: int) -> tuple[str, str, int]:
        text = self._text
        end = _end_of(_WORD, text, position)
        word = text[position:end]
        if not word.isascii():  # Python's idea of a letter is wider than Go's
            end = next((at for at in range(position + 1, end) if not _is_in_words(text[at])), end)
        if text[end : end + 1] not in " \t\r\n.,|:()" and not text.startswith(self._right, end):
            raise self._stray(start, end)
        if word == ".":
            return "DOT", word, end
        if word[0] == ".":
            return "FIELD", word[1:], end
        if word[0] != "$":
            return WORDS.get(word, "NAME"), word, end
        following = self._after_spaces(end)
        is_target = text.startswith((":=", "=", ","), following) and not text.startswith(("==", self._right), following)
        return "TARGET" if is_target else "VARIABLE", word, end

    def _unclosed(self, start: int) -> TemplateError:
        return refusal(f"a `{self._left}` is never closed", f"End the action with `{self._right}`.", start)

    def _stray(self, start: int, position: int) -> TemplateError:
        text, character = self._text, self._text[position]
        closing = text.find(self._right, position)
        if closing < 0 or character == self._right[0] or text.find(self._left, position, closing + 1) > position:
            return self._unclosed(start)
        hint = "Remove it, or put it in a string."
        if character == "-":
            hint = f'For a key with a dash, write `index . "a-b"`. To trim spaces, write ` -{self._right}`.'
        elif character == "=":
            hint = "Put a space before it to assign, or call `eq` to compare."
        elif character in "\"`'$":
            hint = "Put a space before it."
        elif character == "\\":
            hint = "Remove it. In a heredoc or a file, quotes need no backslash."
        elif character in "!<>&*/%[+":
            hint = _NO_OPERATORS
        shown = character if character.isprintable() and character != "`" else f"U+{ord(character):04X}"
        return refusal(f"an action has a stray `{shown}`", hint, position)


def too_much(what: str, offset: int) -> TemplateError:
    return TemplateError(
        Mistake(f"the template {what}", 'Split it, or give the job `ignore = ["limit"]`.', offset, "limit")
    )


def _joined(before: str, kind: str, offset: int) -> str:
    """The kind of a term that follows an operand with no space between. Only a field may."""
    if kind != "FIELD":
        hint = 'Put a space between them. A call is written `f "a" "b"`, or `(f "a" "b")` inside another.'
        raise refusal("two operands have no space between them", hint, offset)
    if before in CONSTANTS:
        hint = 'Put a space before the field, or the call in parentheses, as in `(nomadVar "path").key`.'
        raise refusal("a field follows a constant or a dot, which can have none", hint, offset)
    return "LINK"


def _is_in_words(character: str) -> bool:
    return character == "_" or character.isalpha() or character.isdecimal()


def _end_of(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position
