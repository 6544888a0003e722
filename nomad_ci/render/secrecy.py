"""Names that look secret, and keeping secrets out of text that we did not write."""

import re
from collections.abc import Iterable

from nomad_ci.results import HIDDEN

_SECRET_WORDS = r"passw(?:or)?d|passphrase|secret|token|credential|apikey|privatekey|accesskey|authorization|authkey"
_SECRET_NAME = re.compile(
    rf"{_SECRET_WORDS}|(?:^|_)(?:pass|pwd|pw|psk|auth|salt|dsn|encrypt)$|(?:^|_)(?:pass|pwd)_|_key$"
)
_HARMLESS_ENDING = re.compile(
    r"_(?:file|path|dir|ttl|name|url|enabled|mb|length|type|timeout)$|(?:public|sort|cache)_key$"
)
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]{2,80}+)["']?[ \t]*+(?:=>|:=|[=:])[ \t]*+(?=[^\s{\[])""")
_SPACED = re.compile(r"""(?:^[ \t]*|(?<![\w-])--?|<)([\w.-]{2,80}+)(?:[ \t]++(?=[^\s=:{-])|>(?=[^<\s]))""")
_ONE_LINE_VARIABLE = re.compile(r"""\bvariable\s+"?([\w-]+)"?\s*\{\s*default\s*=\s*""")
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,200}:)[^/\s]{1,500}(?=@)")
_WORD = re.compile(r"[^\W_]+")
_REFERENCE = re.compile(r"""["']?(?:\{\{[^}]*\}\}|\$\{[\w.]+\}|var\.\w+|\(hidden\))["',;]*\s*""")


def looks_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower().strip("_")
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_ENDING.search(words)


def mask_line(line: str) -> str:
    """Hides what follows a name that looks secret, unless it merely refers to a value kept elsewhere."""
    line = _URL_PASSWORD.sub(rf"\1{HIDDEN}", line)
    for pattern in (_ONE_LINE_VARIABLE, _ASSIGNMENT, _SPACED):
        for found in pattern.finditer(line):
            if looks_secret(found[1]) and not _REFERENCE.fullmatch(line, found.end()):
                return line[: found.end()] + HIDDEN
    return line


def mask_labels(field: str, jobspec: bytes) -> str:
    """The labels in a live field's name, such as a template's destination, can be made from a secret."""
    return re.sub(r'"(?:[^"\\]|\\.)*"', lambda label: label[0] if label[0].encode() in jobspec else HIDDEN, field)


def mask_lines(lines: list[str]) -> list[str]:
    """Also hides values that span lines: private keys, and what is indented under a name that looks secret."""
    masked = []
    in_key, secret_indent = False, None
    for line in lines:
        indent = len(line) - len(line.lstrip())
        in_key &= "-----END" not in line
        if secret_indent is not None and line.strip() and indent <= secret_indent:
            secret_indent = None
        is_inside = (in_key or secret_indent is not None) and line.strip()
        masked.append(line[:indent] + HIDDEN if is_inside else mask_line(line))
        in_key |= "-----BEGIN" in line and "PRIVATE" in line and "-----END" not in line
        opening = re.fullmatch(
            r"""\s*(?:variable\s+)?["']?([\w.-]+)["']?\s*(?::\s*[|>][-+]?|=\s*<<-?\w+|\{)\s*""", line
        )
        is_block = line.rstrip().endswith("{") and "variable" not in line
        if secret_indent is None and opening and not is_block and looks_secret(opening[1]):
            secret_indent = indent
    return masked


class Scrubber:
    """For messages from Nomad, which quote parts of a job in any form.

    Hides each word that the job holds and its committed plain text does not, so encodings and fragments are caught.
    """

    def __init__(self, secrets: Iterable[str] = (), derived: Iterable[str] = (), public: Iterable[str] = ()) -> None:
        self._values = sorted({text.strip() for text in secrets if len(text.strip()) > 3}, key=len, reverse=True)
        words = {word.lower() for text in (*self._values, *derived) for word in _WORD.findall(text) if len(word) > 3}
        self._words = words - {word.lower() for text in public for word in _WORD.findall(text)} if words else words

    def __call__(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, HIDDEN)
        text = _WORD.sub(lambda word: HIDDEN if word[0].lower() in self._words else word[0], text)
        return re.sub(r"\(hidden\)(?:\W{1,2}\(hidden\))+", HIDDEN, text)
