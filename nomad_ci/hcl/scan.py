"""Prepares source for python-hcl2, whose lexer cannot see inside heredocs and misreads escapes and comments.

Every name, number and run of text is set aside as an atom and replaced by its index. Comments and newlines that mean
nothing are dropped, and heredocs become quoted strings. What is left is punctuation, which python-hcl2 parses exactly.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

from nomad_ci.core import limits
from nomad_ci.hcl import nodes, strings
from nomad_ci.hcl.nodes import Attribute, HclError, LimitError

_NAME = r"[^\W\d][\w\u0300-\u036f-]*"
_TOKEN = re.compile(
    rf"""(?:[ \t\r]+|/\*.*?\*/|(?:\#|//)[^\n]*)*+
    (?:(?P<name>(?:(?<!::)core::(?={_NAME}[ \t]*\())?{_NAME})
      |(?P<newline>\n\s*)
      |(?P<string>"[^"\\$%\n]*")
      |(?P<number>[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)
      |(?P<quote>")
      |(?P<heredoc><<-?{_NAME}\r?\n)
      |(?P<splat>\[\s*\*\s*\]|\.[ \t]*\*)
      |(?P<open>[(\[{{])
      |(?P<close>[)\]]|~?\}})
      |(?P<stray><<<<<<<|<<|/\*)
      |(?P<operator>\.\.\.|=>|==|!=|<=|>=|&&|\|\||::|[-+*/%!?:=<>,.])
      |(?P<end>\Z)
      |(?P<unexpected>.))""",
    re.VERBOSE | re.DOTALL,
)
_SETTING = re.compile(rf'[ \t\r\n]*+({_NAME})[ \t]*=[ \t]*(?:"([^"\\$%\n]*)"|([0-9]{{1,18}}))[ \t\r]*(?=\n)')
_SEQUENCES = r"(?P<escaped>\$\$\{|%%\{)|(?P<opener>[$%]\{~?)"
_IN_QUOTES = re.compile(rf'{_SEQUENCES}|(?P<backslash>\\(?:u[0-9a-fA-F]{{4}}|U[0-9a-fA-F]{{8}}|.?))|(?P<end>")|\n|\Z')
_IN_BARE_TEXT = re.compile(rf"{_SEQUENCES}|(?P<end>\Z)")
_STRAYS = {
    "<<<<<<<": "a merge conflict was left unresolved",
    "<<": "a heredoc opens with `<<MARKER` at the very end of its line, with no spaces in or after it",
    "/*": "this comment is never closed",
}
_CLOSERS = {"(": ")", "[": "]", "{": "}", "${": "}", "%{": "}"}
_DIRECTIVES = ("for", "if", "else", "endif", "endfor")


@dataclass(slots=True)
class Atom:
    """A name, a number or a run of text, which the parser sees only as an index."""

    kind: Literal["name", "number", "string", "text"]
    value: str
    start: int
    end: int


@dataclass
class Scan:
    """A file as it goes to the parser, and the way back to its source: `pieces[i]` stands for `offsets[i]`."""

    pieces: list[str] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    atoms: list[Atom] = field(default_factory=list)
    # Most lines are `name = "text"` or `name = 1`. A run of them goes to the parser as one, keyed by its offset.
    settings: dict[int, list[Attribute]] = field(default_factory=dict)
    error: HclError | None = None  # what cut the scan short; the parser may find an earlier one


def scan_body(source: str) -> Scan:
    scanner = _Scanner(source)
    try:
        scanner.code("", is_body=True)
    except LimitError:
        raise
    except HclError as error:
        scanner.scan.error = error
    return scanner.scan


def scan_template(source: str, *, is_file: bool = False) -> Scan:
    """Text with interpolations, as the strings of a JSON jobspec are, wrapped as one attribute."""
    scanner = _Scanner(source)
    scanner.emit_atom("name", "template", 0)
    scanner.emit("=", 0)
    scanner.template(_IN_BARE_TEXT, 0, is_file=is_file)
    return scanner.scan


class _Scanner:
    """A pass over the source that fills in a `Scan`."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.position = 0
        self.depth = self.tokens = 0
        self.scan = Scan()

    def emit(self, piece: str, offset: int) -> None:
        self.scan.pieces.append(piece)
        self.scan.offsets.append(offset)
        self._count(1, offset)

    def _count(self, tokens: int, offset: int) -> None:
        self.tokens += tokens
        if self.tokens > limits.TOKENS:
            raise LimitError(f"the file has more than {limits.TOKENS:,} tokens", offset)

    def emit_atom(self, kind: Literal["name", "number", "string", "text"], value: str, start: int) -> Atom:
        atom = Atom(kind, value, start, self.position)
        index = len(self.scan.atoms)
        if kind == "text":
            self.emit(str(index), start)
        else:
            self.emit(f"n{index} ", start)
        self.scan.atoms.append(atom)
        return atom

    def code(self, opener: str, *, is_body: bool = False) -> bool:
        """Scans up to the bracket that closes `opener`. Returns whether that one has a strip marker."""
        opened_at = self.position - 1
        self.depth += 1
        if self.depth > limits.NESTING:
            raise LimitError(f"brackets are nested more than {limits.NESTING} deep", opened_at)
        keeps_newlines = is_body or opener == "{"
        has_keywords = False
        in_value = not is_body
        previous = ""  # "" at the start, "operand" after a value, otherwise the operator
        while True:
            token = _TOKEN.match(self.source, self.position)
            assert token and token.lastgroup
            kind, text, start = token.lastgroup, token[token.lastgroup], token.start(token.lastgroup)
            self.position = token.end()
            if kind == "newline":
                if keeps_newlines and self.scan.pieces[-1:] != ["\n"]:
                    self.emit("\n", start)
                in_value = not is_body
                if is_body:
                    self._settings()
            elif kind == "name" and not is_body and _is_keyword(text, opener, previous, has_keywords):
                keeps_newlines = False
                has_keywords = True
                previous = text
                self.emit(f"{text} ", start)
            elif kind == "operator":
                in_value = True
                previous = self._operator(text, start, previous)
            elif kind in ("close", "end"):
                self._close(opener, opened_at, text, start)
                return text == "~}"
            elif kind == "open":
                self.emit(text, start)
                self.code(text, is_body=text == "{" and not in_value)
                previous = "operand"
            else:
                self._operand(kind, text, start, previous)
                previous = "operand"

    def _settings(self) -> None:
        run = []
        while line := _SETTING.match(self.source, self.position):
            name, text, digits = line.groups()
            value = int(digits) if digits else text
            run.append(Attribute(name, nodes.Literal(value), line.start(1)))
            self.position = line.end()
            self._count(4, line.start(1))
        if run:
            self.scan.settings[run[0].offset] = run
            self.emit_atom("name", run[0].name, run[0].offset)
            self.emit("=", run[0].offset)
            self.emit_atom("string", "", run[0].offset)

    def _operand(self, kind: str, text: str, start: int, previous: str) -> None:
        if kind == "name":
            # `core::f` is another name for `f`. Dropped here, it cannot hide a call from those who look for one.
            self.emit_atom("name", text.removeprefix("core::"), start)
        elif kind == "string":
            self.emit_atom("string", text[1:-1], start)
        elif kind == "number":
            if previous == "." and not text.isdigit():
                raise HclError("two positions in a row need brackets, as in `x[0][1]`", start)
            self.emit_atom("number", text, start)
        elif kind == "quote":
            self.template(_IN_QUOTES, start)
        elif kind == "heredoc":
            marker = re.escape(text[2:].removeprefix("-").strip())
            self.template(re.compile(rf"{_SEQUENCES}|(?P<end>^[^\S\n]*+{marker}[^\S\n]*$)|\Z", re.MULTILINE), start)
        elif kind == "splat":
            self.emit("[*]" if text[0] == "[" else ".*", start)
        else:
            raise HclError(_STRAYS.get(text, f"unexpected character `{text}`"), start)

    def _operator(self, text: str, start: int, previous: str) -> str:
        is_prefix = text in "!-" and previous != "operand"
        if is_prefix and previous == f"prefix {text}":  # the grammar has no `!!x` or `- -x`; they cancel
            self.scan.pieces[-1] = ""
            return "cancelled"
        self.emit(f"{text} ", start)
        if is_prefix:
            return f"prefix {text}"
        return text

    def _close(self, opener: str, opened_at: int, text: str, start: int) -> None:
        self.depth -= 1
        if opener and not text:
            raise HclError(f"this `{opener}` is never closed", opened_at)
        closes_with_strip_marker = text == "~}" and opener in ("${", "%{")
        if text != _CLOSERS.get(opener, "") and not closes_with_strip_marker:
            raise HclError(f"unexpected `{text}`", start)
        if text:
            self.emit(text[-1], start)

    def template(self, pattern: re.Pattern[str], start: int, *, is_file: bool = False) -> None:
        is_heredoc = self.source.startswith("<<", start) and pattern is not _IN_BARE_TEXT
        self.emit('"', start)
        runs: list[strings.Run] = []
        atoms: list[Atom | None] = []
        strip_start = False
        while True:
            run_start = self.position
            text, found = self._text(pattern, start)
            opener = found["opener"] or ""
            runs.append(strings.Run(text, strip_start, opener.endswith("~")))
            if text:
                atoms.append(self.emit_atom("text", text, run_start))
            else:
                atoms.append(None)
            if not opener:
                break
            self.emit(opener[:2], found.start())
            strip_start = self.code(opener[:2])
        self.emit('"', found.start())
        dedent = is_heredoc and self.source.startswith("<<-", start)
        texts = strings.trim(runs, by_line=is_heredoc or is_file, dedent=dedent)
        for atom, run, text in zip(atoms, runs, texts, strict=True):
            if atom:
                if run.strip_start:
                    atom.start += strings.stripped_from_first_line(run.text)
                atom.value = text

    def _text(self, pattern: re.Pattern[str], start: int) -> tuple[str, re.Match[str]]:
        """Literal text, up to the next interpolation or the end of the string."""
        chunks = []
        while True:
            found = pattern.search(self.source, self.position)
            assert found
            chunks.append(self.source[self.position : found.start()])
            self.position = found.end()
            if found.lastgroup == "escaped":
                chunks.append(found[0][1:])
            elif found.lastgroup == "backslash":
                chunks.append(strings.unescape(found[0], found.start()))
            elif found.lastgroup:
                return "".join(chunks), found
            elif pattern is _IN_QUOTES:
                raise HclError("this string is not closed on its line; text of several lines needs a heredoc", start)
            else:
                raise HclError("this heredoc has no closing marker on a line of its own", start)


def _is_keyword(word: str, opener: str, previous: str, has_keywords: bool) -> bool:
    """HCL reserves no words: they are keywords only where the grammar needs one."""
    if previous:
        return has_keywords and word in ("in", "if") and previous in ("operand", "...")
    if opener == "%{":
        return word in _DIRECTIVES
    return word == "for" and opener in ("[", "{")
